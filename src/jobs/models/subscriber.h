#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/watch.h"
#include "jobs/models/model.h"

namespace pcache::jobs {

// Keeps the models in a directory whole and pinned on this node. The last three methods are
// thread-safe, and the others are for one thread.
class Subscriber {
 public:
  struct Options {
    std::string path;  // In the namespace.
    size_t keep = SIZE_MAX;
    std::vector<std::string> markers;
  };

  // Called on the thread of Update, except for `loading`.
  struct Listener {
    std::function<void(const Model&, const std::string& lack)> waiting;  // Once for each cause.
    std::function<void(const Model&, uint64_t done_bytes, uint64_t total_bytes)> loading;
    // If this fails, the model is not ready, and Update fails. Nothing is released until the
    // newest is ready.
    std::function<Status(const Model&)> announce;
    std::function<void(const std::string& path)> released;
  };

  // `home` is the worker on this node. The references must outlive it.
  Subscriber(client::Client& client, rpc::Channel& home, Options options, Listener listener);

  // Unpins what any subscriber to `path` has pinned on this node.
  [[nodiscard]] static Status ReleaseAll(rpc::Channel& home, const std::string& path);

  // Asks the origin what is new. What it finds, every subscriber hears of.
  [[nodiscard]] Status Poll();
  // Loads, announces and releases until this node has the newest models. Of those that it
  // announces, the newest is always the last.
  [[nodiscard]] Status Update();
  // Whether Update has anything new to look at.
  [[nodiscard]] bool stale();

  // Says that the origin has news of that object.
  void NoteEvent(std::string_view key);
  [[nodiscard]] bool has_events();
  // Whether the model of that name is ready. With no name, whether any has been and is still here,
  // so that overwriting one file does not take every server out of service.
  [[nodiscard]] bool IsReady(std::string_view name);

 private:
  struct Held {
    std::vector<client::NodeRef> files;
    uint64_t version = 0;
    std::optional<Edition> announced;
  };
  struct Wanted {
    Model model;
    Edition edition;
  };

  [[nodiscard]] Result<std::vector<Model>> ListModels();
  [[nodiscard]] Result<std::vector<Wanted>> Choose(std::vector<Model> models);
  [[nodiscard]] Edition::Since CompareWithAnnounced(const Model& model,
                                                    const Edition& edition) const;
  [[nodiscard]] Status Bring(const Wanted& wanted, bool is_newest);
  [[nodiscard]] Status Load(const Model& model, Held& held);
  [[nodiscard]] Status Fetch(const Model& model, const Held& held);
  [[nodiscard]] Status ReleaseOthers(std::span<const Wanted> wanted);
  [[nodiscard]] Status PinHeld();
  [[nodiscard]] Result<std::vector<pb::Content>> ContentsOf(const Held& held);
  // Nothing takes it off the list.
  void SetReady(const std::string& path, std::optional<bool> ready);

  client::Client& client_;
  rpc::Channel& home_;
  const Options options_;
  const Listener listener_;
  ModelReader reader_;
  checkpoint::Watch watch_;

  // These go by path.
  std::map<std::string, Held> held_;
  std::map<std::string, std::string> lacks_;
  std::set<std::string> settled_;  // Those that a poll passes over.
  std::string last_announced_;
  bool pins_current_ = false;
  Instant next_look_ = Instant::max();

  std::mutex mutex_;                                // Guards the rest.
  std::map<std::string, bool, std::less<>> ready_;  // By name, of those that were announced.
  std::set<std::string, std::less<>> event_names_;  // Those in the keys of events.
  bool has_events_ = false;
};

}  // namespace pcache::jobs
