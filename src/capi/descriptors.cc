#include "capi/descriptors.h"

#include <unistd.h>

#include <mutex>
#include <vector>

namespace pcache::capi {
namespace {

std::mutex descriptors_mutex;
// Never destroyed: threads close sockets while the process exits.
std::vector<bool>* is_our_descriptor = nullptr;

}  // namespace

void NoteOpened(int descriptor) {
  const std::scoped_lock lock(descriptors_mutex);
  if (is_our_descriptor == nullptr) is_our_descriptor = new std::vector<bool>();
  const auto number = static_cast<size_t>(descriptor);
  if (number >= is_our_descriptor->size()) is_our_descriptor->resize(number + 1);
  (*is_our_descriptor)[number] = true;
}

void NoteClosing(int descriptor) {
  const std::scoped_lock lock(descriptors_mutex);
  const auto number = static_cast<size_t>(descriptor);
  if (is_our_descriptor != nullptr && number < is_our_descriptor->size()) {
    (*is_our_descriptor)[number] = false;
  }
}

void CloseInheritedDescriptors() {
  if (is_our_descriptor == nullptr) return;
  for (size_t number = 0; number < is_our_descriptor->size(); ++number) {
    if ((*is_our_descriptor)[number]) close(static_cast<int>(number));
  }
}

}  // namespace pcache::capi
