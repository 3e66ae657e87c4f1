#include "csi/volume.h"

#include "base/environment.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "dataset/names.h"

namespace pcache::csi {

Result<std::string> PlainPath(std::string_view what, std::string_view path) {
  std::string plain;
  for (const std::string_view name : Split(path, '/')) {
    if (name == ".." || name.contains('\0'))
      return Fail(Code::kInvalid, "the {} '{}' may not have '..' or a zero byte", what, path);
    if (name != ".") plain.append("/").append(name);
  }
  return plain;
}

bool IsOfKubernetes(std::string_view key) {
  return key.starts_with("csi.storage.k8s.io/") || key.starts_with("storage.kubernetes.io/");
}

Result<Volume> ParseVolume(const std::string& id, const Attributes& attributes) {
  Volume volume;
  for (const auto& [key, value] : attributes) {
    if (key == "path") {
      volume.path = value;
    } else if (key == "dataset") {
      volume.dataset = value;
    } else if (key == "subPath") {
      volume.sub_path = PCACHE_TRY(PlainPath(key, value));
    } else if (key == "pin") {
      volume.pin = PCACHE_TRY(ParseSwitch(value));
    } else if (key == "csi.storage.k8s.io/ephemeral") {
      volume.is_inline = value == "true";
    } else if (!IsOfKubernetes(key)) {
      return Fail(Code::kInvalid,
                  "'{}' is not an attribute; there are path, dataset, subPath and pin", key);
    }
  }
  if (!volume.dataset.empty()) {
    if (!volume.path.empty()) return Fail(Code::kInvalid, "give a path or a dataset, not both");
    PCACHE_TRY(dataset::ParseReference(volume.dataset));
    return volume;
  }
  if (volume.path.empty()) {
    volume.path = id.starts_with(kDynamicPrefix) ? id.substr(kDynamicPrefix.size()) : id;
    if (!volume.path.starts_with('/'))
      return Fail(Code::kNotFound, "the volume '{}' has neither a path nor a dataset", id);
  }
  if (!volume.path.starts_with('/'))
    return Fail(Code::kInvalid, "the path '{}' does not start with a slash", volume.path);
  volume.path = PCACHE_TRY(PlainPath("path", volume.path));
  if (volume.path.empty())
    return Fail(Code::kInvalid, "a volume cannot be the whole cluster; give a path such as /data");
  if (IsAtOrUnder(volume.path, ChildPath("/", dataset::kDirectoryName))) {
    return Fail(Code::kInvalid, "name a dataset with the attribute dataset, as NAME@VERSION");
  }
  return volume;
}

Status Require(bool given, std::string_view what) {
  return given ? Status() : Fail(Code::kInvalid, "the request has no {}", what);
}

Status CheckUse(const spec::Use& use) {
  if (!use.has_mount())
    return Fail(Code::kInvalid, "a volume is a file system, and cannot be a block device");
  PCACHE_TRY(Require(use.access().mode() != spec::Use::Access::UNKNOWN, "access mode"));
  for (const std::string& flag : use.mount().flags()) {
    if (flag != "ro" && flag != "rw" && flag != "noexec" && flag != "nosuid" && flag != "nodev" &&
        flag != "noatime") {
      return Fail(Code::kInvalid, "'{}' is not a mount option of a volume; there are ro and noexec",
                  flag);
    }
  }
  return {};
}

Result<std::shared_ptr<void>> Claims::Take(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (!taken_.insert(name).second)
    return Fail(Code::kWouldBlock, "an earlier call about {} is still at work", name);
  return std::shared_ptr<void>(nullptr, [this, name](void* /*nothing*/) {
    const std::scoped_lock relock(mutex_);
    taken_.erase(name);
  });
}

}  // namespace pcache::csi
