#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/datasets/shelf.h"
#include "proto/shelf.pb.h"

namespace pcache::jobs {

// How many small requests a job makes of an origin at once.
inline constexpr size_t kShelfRequests = 16;

// What is at the key of a version's record.
struct Shelved {
  origin::Object object;
  Result<pb::ShelfRecord> record;  // kCorrupt or kUnsupported if it cannot be used.

  [[nodiscard]] bool is_live() const { return record && !record->removed(); }
  [[nodiscard]] bool has_id(uint64_t id) const { return record && record->version().id() == id; }
};
using Catalog = std::map<uint64_t, Shelved>;  // By number.

// Whether any record is not known to be that of a removed version.
[[nodiscard]] bool HasVersions(const Catalog& catalog);

// Where one dataset's objects are in an origin, and how its records there are read and written.
// docs/formats/dataset.md describes both. Thread-safe.
class Shelf {
 public:
  // Sends nothing to the origin.
  [[nodiscard]] static Result<Shelf> Open(const Site& site, pb::Link link, std::string name,
                                          std::string packs_url);

  [[nodiscard]] const Site& site() const { return site_; }
  [[nodiscard]] const pb::Link& link() const { return link_; }
  [[nodiscard]] origin::Origin& origin() const { return *origin_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& packs_url() const { return packs_url_; }
  [[nodiscard]] Status CheckWritable() const;

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] std::string versions_prefix() const { return prefix_ + "versions/"; }
  [[nodiscard]] std::string tags_prefix() const { return prefix_ + "tags/"; }
  [[nodiscard]] std::string drafts_prefix() const { return prefix_ + "drafts/"; }
  [[nodiscard]] std::string spares_prefix() const { return prefix_ + "spares/"; }
  [[nodiscard]] std::string data_prefix() const { return prefix_ + "data/"; }
  [[nodiscard]] std::string VersionKey(uint64_t number) const;
  [[nodiscard]] std::string DraftKey(uint64_t id) const;
  // Of all that the draft with this id stores.
  [[nodiscard]] std::string DataPrefix(uint64_t id) const;
  [[nodiscard]] std::string SpareKey(const dataset::Object& foreign) const;
  // A key as the user would find it in the origin.
  [[nodiscard]] std::string UrlOf(std::string_view key) const;

  [[nodiscard]] Result<Catalog> ReadCatalog() const;
  // Fails with kNotFound, kCorrupt or kUnsupported, besides the origin's own errors.
  [[nodiscard]] Result<pb::ShelfRecord> ReadRecord(const std::string& key) const;
  [[nodiscard]] Result<origin::Object> WriteRecord(const std::string& key, pb::ShelfRecord record,
                                                   origin::Precondition replaces) const;

  // From the origin and never the cache. It has been opened, but not checked throughout. Fails with
  // kNotFound if it is gone.
  [[nodiscard]] Result<LoadedManifest> LoadManifest(const pb::DatasetVersion& version) const;

 private:
  Shelf(const Site& site, pb::Link link, std::shared_ptr<origin::Origin> origin, std::string name,
        std::string packs_url);

  [[nodiscard]] Result<pb::ShelfRecord> ReadRecordAt(origin::Object& object) const;
  [[nodiscard]] Result<pb::ShelfRecord> ReadVersionAt(origin::Object& object,
                                                      uint64_t number) const;

  const Site& site_;
  pb::Link link_;
  std::shared_ptr<origin::Origin> origin_;
  std::string name_;
  std::string packs_url_;
  std::string prefix_;
};

// Of a job's draft, and so of its version. It differs between PCaches.
[[nodiscard]] uint64_t DraftIdOf(const pb::Job& job);

// Whether `path` is absolute, with no ".", ".." or empty name.
[[nodiscard]] bool IsPlainPath(std::string_view path);

}  // namespace pcache::jobs
