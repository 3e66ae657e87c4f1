#pragma once

#include "fuse/session.h"
#include "fuse/wire/message.h"

// One function for each FUSE operation, and what their files share. The kernel has checked
// permissions before it sends a request.
namespace pcache::fuse {

// names.cc
Result<Reply> Lookup(Session& session, Request& request);
Result<Reply> Forget(Session& session, Request& request);
Result<Reply> BatchForget(Session& session, Request& request);
Result<Reply> MakeNode(Session& session, Request& request);
Result<Reply> MakeDirectory(Session& session, Request& request);
Result<Reply> MakeSymlink(Session& session, Request& request);
Result<Reply> ReadSymlink(Session& session, Request& request);
Result<Reply> HardLink(Session& session, Request& request);
Result<Reply> Remove(Session& session, Request& request);
Result<Reply> Rename(Session& session, Request& request);
// Counts the kernel's new reference to `node`, which the client returned after `ticket` was taken.
[[nodiscard]] fuse_entry_out Introduce(Session& session, NodeId directory, const client::Node& node,
                                       ChangeLog::Ticket ticket);
void ForgetNode(Session& session, NodeId node, uint64_t lookups);

// attributes.cc
Result<Reply> GetAttributes(Session& session, Request& request);
Result<Reply> SetAttributes(Session& session, Request& request);
Result<Reply> GetSpace(Session& session, Request& request);
[[nodiscard]] fuse_attr ToKernel(Ino ino, const client::Attributes& attributes);
// Clears set-user-ID and set-group-ID, as a change to a file's bytes by an ordinary user must.
[[nodiscard]] Status DropPrivileges(Session& session, NodeId node, uint32_t mode);

// xattrs.cc
Result<Reply> GetXattr(Session& session, Request& request);
Result<Reply> ListXattrs(Session& session, Request& request);
Result<Reply> SetXattr(Session& session, Request& request);
Result<Reply> RemoveXattr(Session& session, Request& request);

// revalidate.cc
// Catches up, and says whether the kernel was right about the node and the path to it.
[[nodiscard]] Result<bool> KernelIsCurrent(Session& session, NodeId node);
// Makes the kernel look the path up again and repeat the open. See Refusals.
[[nodiscard]] Reply Refuse(Session& session, const Request& request, Ino to_write = 0);

// open.cc
Result<Reply> Open(Session& session, Request& request);
Result<Reply> Create(Session& session, Request& request);
Result<Reply> Flush(Session& session, Request& request);
Result<Reply> Release(Session& session, Request& request);

// io.cc
Result<Reply> Read(Session& session, Request& request);
Result<Reply> Write(Session& session, Request& request);
Result<Reply> Sync(Session& session, Request& request);
Result<Reply> Allocate(Session& session, Request& request);
Result<Reply> Seek(Session& session, Request& request);
[[nodiscard]] Status Truncate(Session& session, FileHandle& handle, uint64_t size, bool privileged);
// Call on any use of a handle: the kernel has finished opening it.
void NoteUse(Session& session, FileHandle& handle);

// directories.cc
Result<Reply> OpenDirectory(Session& session, Request& request);
Result<Reply> ReadDirectory(Session& session, Request& request);
Result<Reply> SyncDirectory(Session& session, Request& request);
Result<Reply> ReleaseDirectory(Session& session, Request& request);

// locks.cc
Result<Reply> TestLock(Session& session, Request& request);
Result<Reply> SetLock(Session& session, Request& request);
// Completes what LockOwners::BeginRelease began.
[[nodiscard]] Status EndLocks(Session& session, const LockOwner& owner);

}  // namespace pcache::fuse
