#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "dataset/manifest.h"
#include "preload/attributes.h"
#include "preload/kernel.h"

namespace pcache::preload {

// One version of a dataset, as one mount shows it. Thread-safe.
class Version {
 public:
  struct File {
    Attributes attributes;
    dataset::Location location;
  };

  // `path` ends in .datasets/NAME/vN or is a mount of that, and `top` is that directory. Gives
  // nothing unless anyone who gets that far may read all of it, and the mount says of a file what
  // this would.
  [[nodiscard]] static std::optional<Version> Load(const FileId& top, std::string_view path);

  // These follow no symbolic link, and take damage for absence.
  [[nodiscard]] std::optional<File> FindFile(std::string_view path) const;
  [[nodiscard]] std::optional<FileId> FindDirectory(std::string_view path) const;

  [[nodiscard]] const FileId& top() const { return top_; }
  // How much of the mount's cache may be held by mappings, which keep it from being evicted.
  [[nodiscard]] uint64_t mappable_bytes() const { return mappable_bytes_; }
  // Where a pack is, and how long. Only the first packs, as many as fit in mappable_bytes, have an
  // answer. Every process thus chooses the same ones, and all of them together keep to that bound.
  [[nodiscard]] std::optional<std::pair<ShortText, uint64_t>> MappablePack(
      dataset::ObjectIndex index) const;

 private:
  Version(Mapping bytes, std::unique_ptr<dataset::Manifest> manifest)
      : bytes_(std::move(bytes)), manifest_(std::move(manifest)) {}

  [[nodiscard]] FileId IdOf(dataset::Entry entry) const;
  [[nodiscard]] std::optional<File> GetFile(dataset::FileIndex index) const;
  [[nodiscard]] bool AgreesWithMount(std::string_view path) const;
  void ChoosePacks();

  Mapping bytes_;
  std::unique_ptr<dataset::Manifest> manifest_;
  FileId top_;
  ShortText packs_directory_;  // With its last slash.
  uint32_t block_bytes_ = 0;
  uint64_t mappable_bytes_ = 0;
  dataset::ObjectIndex mappable_objects_ = 0;
};

}  // namespace pcache::preload
