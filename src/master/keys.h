#pragma once

#include <string>
#include <string_view>

#include "base/ids.h"

// Where each record lives in the store. docs/formats/metadata.md describes them.
namespace pcache::master::keys {

enum class Table : char {
  kDetached = 'A',
  kBlobUse = 'B',
  kSavesFrom = 'C',
  kUsage = 'D',
  kEntry = 'E',
  kFoldable = 'F',
  kListing = 'H',
  kInode = 'I',
  kLocks = 'K',
  kLink = 'L',
  kMove = 'M',
  kIncident = 'N',
  kOrphan = 'O',
  kPage = 'P',
  kPending = 'Q',
  kObjectUse = 'R',
  kSetting = 'S',
  kDirectoryTime = 'T',
  kListedTime = 'V',
  kReading = 'W',
  kPurge = 'X',
  kReceipt = 'Y',
  kLease = 'Z',
  kLeaseState = 'z',
};

inline std::string Of(Table table) { return {static_cast<char>(table)}; }

inline std::string Of(Table table, uint64_t id, std::string_view rest = {}) {
  return (Of(table) + BigEndian(id)).append(rest);
}

// The parts of a key made by Of.
inline Table TableOf(std::string_view key) { return static_cast<Table>(key.front()); }
inline uint64_t IdOf(std::string_view key) { return FromBigEndian(key.substr(1)); }
inline std::string_view RestOf(std::string_view key) { return key.substr(9); }

// The first key after `key`.
inline std::string After(std::string key) { return std::move(key.append(1, '\0')); }

inline std::string Inode(Ino ino) { return Of(Table::kInode, ino); }
inline std::string Entry(Ino directory, std::string_view name) {
  return Of(Table::kEntry, directory, name);
}
inline std::string Listing(Ino directory) { return Of(Table::kListing, directory); }
inline std::string ListedTime(Ino directory) { return Of(Table::kListedTime, directory); }
inline std::string DirectoryTime(Ino directory) { return Of(Table::kDirectoryTime, directory); }
inline std::string Pages(Ino directory, uint64_t generation) {
  return Of(Table::kPage, directory, BigEndian(generation));
}

inline std::string Pending(LinkId link, std::string_view key) {
  return Of(Table::kPending, link, key);
}
inline std::string Moves(LinkId link) { return Of(Table::kMove, link); }
inline std::string Move(LinkId link, Ino directory) { return Moves(link) + BigEndian(directory); }

// Followed by the inode that needs the object, or that has dirty bytes in the blob.
inline std::string ObjectUses(LinkId link, std::string_view key) {
  return After(Of(Table::kObjectUse, link, key));
}
inline std::string BlobUses(BlobId blob) { return Of(Table::kBlobUse) + blob.bytes(); }
inline Ino UserOf(std::string_view key) { return FromBigEndian(key.substr(key.size() - 8)); }

inline std::string Lease(LeaseId lease) { return Of(Table::kLease, lease); }
inline std::string LeaseState(LeaseId lease) { return Of(Table::kLeaseState, lease); }

inline std::string Format() { return Of(Table::kSetting, 0, "format"); }
// The link is being removed, and gives no more leases.
inline std::string Closed() { return Of(Table::kSetting, 0, "closed"); }
// Written to time a commit.
inline std::string Probe() { return Of(Table::kSetting, 0, "probe"); }
// Written when a directory moves or vanishes, so that one condition covers a path of any depth.
inline std::string PathEpoch(LinkId link) { return Of(Table::kSetting, link, "paths"); }
// Changes up to this revision skip the upload delay.
inline std::string Hurry(LinkId link) { return Of(Table::kSetting, link, "hurry"); }
inline std::string Policy(LinkId link) { return Of(Table::kSetting, link, "policy"); }
inline std::string Mark(LinkId link) { return Of(Table::kSetting, link, "mark"); }
inline std::string Saves(LinkId link) { return Of(Table::kSetting, link, "saves"); }
// Followed by a directory in which a job that read the dataset has saved.
inline std::string SavesFrom(LinkId link, std::string_view dataset) {
  return After(Of(Table::kSavesFrom, link, dataset));
}

}  // namespace pcache::master::keys
