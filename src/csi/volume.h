#pragma once

#include <google/protobuf/map.h>

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "base/result.h"
#include "csi/csi.pb.h"

namespace pcache::csi {

using Attributes = google::protobuf::Map<std::string, std::string>;

// The ids of the volumes that the controller has made, and so may delete, are this and a path.
inline constexpr std::string_view kDynamicPrefix = "dynamic:";

// What a volume's id and attributes say.
struct Volume {
  std::string path;     // Of a directory of the namespace, unless it is a dataset's.
  std::string dataset;  // NAME or NAME@VERSION.
  std::string sub_path;
  bool pin = false;
  bool is_inline = false;  // Whoever wrote the pod chose all this.
};

// Fails with kInvalid, or with kNotFound if they name nothing.
[[nodiscard]] Result<Volume> ParseVolume(const std::string& id, const Attributes& attributes);
// Refuses "..", and gives the rest one slash before each name.
[[nodiscard]] Result<std::string> PlainPath(std::string_view what, std::string_view path);
// Whether Kubernetes added that attribute or parameter for its own purposes.
[[nodiscard]] bool IsOfKubernetes(std::string_view key);

[[nodiscard]] Status CheckUse(const spec::Use& use);
[[nodiscard]] Status Require(bool given, std::string_view what);

// The volumes and targets that calls are at work on. Thread-safe.
class Claims {
 public:
  // Fails with kWouldBlock while an earlier result for that name lives.
  [[nodiscard]] Result<std::shared_ptr<void>> Take(const std::string& name);

 private:
  std::mutex mutex_;
  std::set<std::string> taken_;
};

}  // namespace pcache::csi
