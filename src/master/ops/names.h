#pragma once

#include "master/tree.h"

// The steps that adding, removing and moving a name have in common.
namespace pcache::master {

[[nodiscard]] pb::Name NameIn(Ino directory, std::string_view name);
void EraseName(pb::Inode& inode, Ino directory, std::string_view name);

// Whether the name is valid there, and its path within the limits.
[[nodiscard]] Status CheckNewName(Tree& tree, const pb::Inode& directory, std::string_view name,
                                  bool for_directory);

// One with no name yet.
[[nodiscard]] pb::Inode NewInode(const Tree& tree, const pb::Inode& parent,
                                 const pb::Traits& traits);

// Fails with kConflict unless it is a file with those bytes.
[[nodiscard]] Status CheckExpected(const Child& child, uint64_t data_version);

// Gives a node other than a directory one more name, and queues what the origin needs for it.
// `child` has the new name, and the row of the old one if it is moving.
[[nodiscard]] Status AddName(Tree& tree, const pb::Inode& directory, Child& child,
                             bool open = false);

// The same for a new directory.
[[nodiscard]] Status AddDirectory(Tree& tree, const pb::Inode& parent, Child& child);

// Takes away the name of a node that is about to get another.
[[nodiscard]] Status MoveOut(Tree& tree, const pb::Inode& directory, Child& child);

// Hides the name and queues its removal. A directory must be empty.
[[nodiscard]] Status RemoveName(Tree& tree, const pb::Inode& directory, Child& child);

// Drops the row of a name whose object was replaced or deleted outside. Queues nothing for it.
[[nodiscard]] Status ForgetName(Tree& tree, Ino directory, Child& child);

// Updates the directory's times after a change to its entries.
[[nodiscard]] Status TouchDirectory(Tree& tree, const pb::Inode& directory);

// Deletes the directory's inode now, and leaves what hangs from it to housekeeping.
[[nodiscard]] Status DiscardDirectory(Tree& tree, Ino directory);

// Makes the directory show only its rows until the origin has caught up with it.
void Detach(Tree& tree, pb::Inode& directory);

}  // namespace pcache::master
