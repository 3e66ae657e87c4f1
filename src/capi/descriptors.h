#pragma once

// The library's sockets, and the cache files that it has been lent. Close-on-exec does not cover a
// child that only forks, whose copies would keep a dead parent's connections and loans alive.
namespace pcache::capi {

// These two are for use behind a ForkBarrier, along with the call that opens or closes.
void NoteOpened(int descriptor);
void NoteClosing(int descriptor);

// Only in a new child. Closing its copy of a socket tells the other end nothing.
void CloseInheritedDescriptors();

}  // namespace pcache::capi
