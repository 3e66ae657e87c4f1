#pragma once

#include <mutex>
#include <unordered_map>

#include "client/datasets/catalog.h"

namespace pcache::client {

// What is under `.datasets` and inside no version: itself, each dataset's directory with its
// symbolic links, and all of `.packs`. Thread-safe.
class OuterNodes {
 public:
  // A file under `.packs`.
  struct Stored {
    std::shared_ptr<VersionReader> reader;
    dataset::ObjectIndex object = 0;
    Attributes attributes;
  };

  // `catalog` must outlive it.
  OuterNodes(Catalog& catalog, Ino root);

  [[nodiscard]] static bool Has(const NodeRef& ref);
  [[nodiscard]] Node Top() const;
  // One node, whatever it is called.
  [[nodiscard]] static Node VolumeSocket(Ino directory, std::string_view name);
  // What dataset::kOwnPacksName is in `top`.
  [[nodiscard]] Node OwnPacksOf(const Catalog::Summary& version, Ino top);

  [[nodiscard]] Result<Node> Get(const NodeRef& ref);
  [[nodiscard]] Result<Node> Lookup(const NodeRef& directory, std::string_view name);
  [[nodiscard]] Result<DirectoryPage> List(const NodeRef& directory, std::string_view after);
  [[nodiscard]] Result<std::string> ReadLink(const NodeRef& ref);
  // Nothing for a directory or a symbolic link.
  [[nodiscard]] Result<std::optional<Stored>> FindStored(const NodeRef& ref);

 private:
  // Says which directory one is. With neither a dataset nor a version, it holds the datasets.
  struct Place {
    Ino ino = 0;
    bool in_packs = false;
    std::string dataset;
    const Catalog::Summary* version = nullptr;  // Only in `.packs`.
    bool is_top = false;  // Or else it is that version's top, which has only its own packs here.
  };

  [[nodiscard]] Result<Place> PlaceOf(Ino directory);
  [[nodiscard]] Node Enter(const Place& parent, Place child, std::string_view name,
                           const dataset::Traits& traits);
  [[nodiscard]] Result<Node> Child(const Place& place, std::string_view name);
  [[nodiscard]] Result<Node> DatasetIn(const Place& place, std::string_view name);
  [[nodiscard]] Result<Node> VersionIn(const Place& place, const Catalog::Listing& listing,
                                       std::string_view name);
  [[nodiscard]] Result<Stored> StoredIn(const Place& place, std::string_view name);
  [[nodiscard]] Result<std::vector<std::string>> NamesIn(const Place& place);

  Catalog& catalog_;
  const Ino root_;
  const Place top_;
  std::mutex mutex_;
  std::unordered_map<Ino, Place> places_;  // Guarded by mutex_.
};

}  // namespace pcache::client
