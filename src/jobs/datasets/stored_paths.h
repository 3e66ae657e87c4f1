#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "client/client.h"
#include "client/datasets/version.h"

namespace pcache::jobs {

// Turns paths under `.datasets` into those, under `.datasets/.packs`, of the objects that hold
// their bytes, each once. So a job on the cache has a few objects to deal with rather than millions
// of files. For one thread.
//
// A job's own paths have `.datasets` in its scope, since a key may name nothing outside that.
class StoredPaths {
 public:
  // `client` must outlive it. Unless `scope` is empty, datasets that reach outside it do not exist.
  StoredPaths(client::Client& client, std::string scope);

  [[nodiscard]] bool IsInDatasets(std::string_view path) const;
  // For such a path. It follows tags, but no other symbolic link.
  [[nodiscard]] Status Add(std::string_view path);

  // For a client that has client::WithDatasets.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

 private:
  [[nodiscard]] Status AddEverything();
  [[nodiscard]] Status AddDataset(std::string_view name);
  [[nodiscard]] Status CheckScope(const pb::Dataset& dataset) const;
  [[nodiscard]] Result<client::Version*> Open(std::string_view name, std::string_view version);
  [[nodiscard]] Status AddWhole(const client::Version& version);
  [[nodiscard]] Status AddPart(const client::Version& version, std::string_view path);
  [[nodiscard]] Status AddFiles(const client::Version& version, dataset::FileIndex first,
                                uint64_t count);
  [[nodiscard]] Status AddObject(const client::Version& version, dataset::ObjectIndex object);

  client::Client& client_;
  const std::string scope_;
  const std::string directory_;
  std::string reference_;  // Of `version_`, the last that was opened.
  std::unique_ptr<client::Version> version_;
  std::unordered_set<std::string> added_;
  std::vector<std::string> paths_;
};

// The path under which a job of that scope knows one of the namespace.
[[nodiscard]] std::string JobPathOf(std::string_view path, std::string_view scope);

}  // namespace pcache::jobs
