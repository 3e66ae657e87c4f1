#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "master/context.h"
#include "master/listing/sidecar.h"

namespace pcache::master {

// An object whose key cannot be a path.
struct HiddenKey {
  std::string key;
  std::string reason;
};

// One directory as the origin has it: takes LIST pages in any order, then gives entries in order of
// name. They wait compressed, so that a million take tens of megabytes. For one thread.
class Survey {
 public:
  Survey(const pb::Link& link, const pb::Inode& directory) : link_(link), directory_(directory) {}

  void Add(const origin::ListPage& page);
  void Finish(SidecarItems sidecar);

  [[nodiscard]] Result<std::optional<Listed>> Next();

  [[nodiscard]] const SidecarItems& sidecar() const { return sidecar_; }
  // The first few.
  [[nodiscard]] const std::vector<HiddenKey>& hidden() const { return hidden_; }

 private:
  // Entries in order. A run is decoded only once the merge reaches its first name.
  struct Run {
    std::string first_name;
    std::string packed;
  };
  struct OpenRun {
    std::shared_ptr<const Page> page;
    int index = 0;

    [[nodiscard]] std::string_view name() const { return page->name(index); }
  };

  bool Admit(const std::string& key, std::string_view name);
  void Hide(std::string key, std::string reason);
  Status OpenDueRuns();
  Listed Pop();
  Result<std::optional<Listed>> NextObject();

  const pb::Link& link_;
  const pb::Inode& directory_;
  std::deque<Run> runs_;
  std::vector<OpenRun> heap_;
  std::optional<Listed> upcoming_;
  SidecarItems sidecar_;
  SidecarItems::const_iterator next_item_;
  std::vector<HiddenKey> hidden_;
};

// Asks the origin about one name, for a directory that is too large to wait for.
[[nodiscard]] Result<std::optional<Listed>> Probe(Context& context, const pb::Inode& directory,
                                                  const std::string& name);

}  // namespace pcache::master
