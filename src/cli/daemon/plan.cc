#include "cli/daemon/plan.h"

#include <algorithm>
#include <limits>

#include "base/slash_path.h"
#include "cli/daemon/node.h"
#include "cli/daemon/state_directory.h"
#include "cli/output.h"
#include "cli/units.h"
#include "master/master.h"
#include "origin/open.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kDefaultMemoryBytes = 2 * kGiB;
constexpr uint64_t kMinMemoryBytes = 128 * kMiB;
constexpr uint64_t kMinCacheBytes = 16 * kMiB;
constexpr std::string_view kFileScheme = "file://";

Result<std::string> OriginUrl(const std::string& source) {
  if (source.starts_with("pcache://") || source.starts_with("az://")) {
    return Fail(Code::kInvalid,
                "{}:// sources are not supported by this version; mount s3://BUCKET/PREFIX, "
                "file:///DIR or a directory",
                source.substr(0, source.find(':')));
  }
  std::string url = PCACHE_TRY(origin::CanonicalUrl(source));
  if (IsUtf8(url)) return url;
  return Fail(Code::kInvalid, "the source {} is not UTF-8; rename it", url);
}

Result<pb::Link> PlanLink(const Arguments& arguments) {
  for (const char* flag : {"endpoint", "region", "credentials", "marker"}) {
    if (!std::ranges::all_of(arguments.Texts(flag), IsUtf8)) {
      return Fail(Code::kInvalid, "--{} must be UTF-8", flag);
    }
  }
  pb::Link link = master::DefaultLink(PCACHE_TRY(OriginUrl(arguments.operands.front())));
  link.set_endpoint(arguments.Text("endpoint"));
  link.set_region(arguments.Text("region"));
  link.set_credentials(arguments.Text("credentials"));
  link.set_addressing(arguments.Text("addressing"));
  link.set_provider(arguments.Text("provider"));
  link.set_endpoint(PCACHE_TRY(EffectiveEndpoint(link)));
  link.set_read_only(arguments.IsOn("read-only"));
  link.set_write_through(arguments.IsOn("write-through"));
  link.set_refresh_ns(PCACHE_TRY(arguments.Time("refresh", Duration(link.refresh_ns()))).count());
  link.set_upload_delay_ns(
      PCACHE_TRY(arguments.Time("upload-delay", Duration(link.upload_delay_ns()))).count());
  constexpr uint32_t kMaxId = std::numeric_limits<uint32_t>::max() - 1;
  link.set_uid(PCACHE_TRY(arguments.Number("uid", link.uid(), 10, kMaxId)));
  link.set_gid(PCACHE_TRY(arguments.Number("gid", link.gid(), 10, kMaxId)));
  link.set_umask(PCACHE_TRY(arguments.Number("umask", link.umask(), 8, 0777)));
  for (const std::string& marker : arguments.Texts("marker")) {
    if (marker.contains('/')) {
      return Fail(Code::kInvalid, "the marker '{}' must match a name, with no '/'", marker);
    }
    link.add_markers(marker);
  }
  return link;
}

Result<uint64_t> SizeAtLeast(const Arguments& arguments, std::string_view flag, uint64_t minimum,
                             uint64_t otherwise) {
  const uint64_t size = PCACHE_TRY(arguments.Size(flag, otherwise));
  if (!arguments.Has(flag) || size >= minimum) return size;
  return arguments.Refuse(
      flag, fmt::format("{} is too small; give at least {}M", FormatSize(size), minimum / kMiB));
}

struct Place {
  std::string_view role;
  std::string path;
};

std::unexpected<Error> RefuseNesting(const Place& inner, const Place& outer) {
  return Fail(Code::kInvalid, "the {} {} is {} the {} {}; keep them apart", inner.role, inner.path,
              inner.path == outer.path ? "the same as" : "inside", outer.role, outer.path);
}

// A daemon that reached its own files through its mount would wait for itself, and one that saw
// them in its origin would cache its cache.
Status CheckPlaces(const MountPlan& plan, const MountTable& table) {
  const Place state{.role = "state directory", .path = plan.state};
  std::vector<Place> places = {{.role = "mount point", .path = plan.directory}};
  if (const std::string& url = plan.node.link().url(); url.starts_with(kFileScheme)) {
    places.push_back(
        {.role = "origin", .path = PCACHE_TRY(table.Resolve(url.substr(kFileScheme.size())))});
  }
  const size_t first_own = places.size();
  places.push_back(state);
  for (const std::string& cache : plan.node.cache_directories()) {
    places.push_back({.role = "cache directory", .path = cache});
  }

  for (size_t i = 0; i < places.size(); ++i) {
    for (size_t j = 0; j < places.size(); ++j) {
      if (i == j || !IsAtOrUnder(places[i].path, places[j].path)) continue;
      const bool cache_in_state = j == first_own && i > j && places[i].path != state.path &&
                                  !IsAtOrUnder(places[i].path, StorePath(state.path));
      if (!cache_in_state) return RefuseNesting(places[i], places[j]);
    }
  }
  for (size_t i = first_own; i < places.size(); ++i) {
    const MountEntry& holder = table.Holding(places[i].path);
    if (!holder.is_network()) continue;
    return Fail(
        Code::kInvalid, "the {} {} is on a network file system ({}); choose a local disk with {}",
        places[i].role, places[i].path, holder.type, i == first_own ? "--state" : "--cache-dir");
  }
  return {};
}

}  // namespace

std::vector<Flag> MountFlags() {
  using enum Flag::Kind;
  std::vector<Flag> flags = {
      {"state", kPath, "DIR", "Holds the store, the log and, by default, the cache"},
      {"cache-dir", kPaths, "DIR",
       "A cache directory; repeat for each disk. tmpfs is a memory tier"},
      {"cache-size", kText, "SIZE", "The cap over all cache directories (a share of free space)"},
      {"memory", kText, "SIZE", "The budget for buffers and metadata (2G)"},
      {"endpoint", kText, "URL", "The S3 service, if it is not AWS"},
      {"region", kText, "REGION", "The bucket's region"},
      {"credentials", kText, "REF", "profile:NAME, role:ARN, file:PATH or anonymous"},
      {"addressing", kText, "STYLE", "path or virtual"},
      {"provider", kText, "NAME", "aws, minio, oss, obs, bos, gcs or r2 (told from the endpoint)"},
      {"refresh", kText, "TIME", "How soon outside changes show (60s)"},
      {"read-only", kSwitch, "", "Refuse all changes"},
      {"write-through", kSwitch, "", "Make fsync and close wait for the origin"},
      {"upload-delay", kText, "TIME", "How long a change rests before it is uploaded (1s)"},
      {"marker", kTexts, "PATTERN", "One more name to upload after its neighbours; repeatable"},
      {"uid", kText, "N", "The owner of objects that record none (you)"},
      {"gid", kText, "N", "Their group (yours)"},
      {"umask", kText, "MASK", "Their mode mask (022)"},
      {"allow-other", kSwitch, "", "Let other users into the mount"},
      {"verify", kText, "WHEN", "always checks every read; auto lets passthrough skip it (auto)"},
      {"no-passthrough", kSwitch, "", "Serve every read from the daemon"},
      {"foreground", kSwitch, "", "Stay attached, and log to standard error"},
      {"log-level", kText, "LEVEL", "debug, info, warning or error (info)"},
  };
  for (Flag& flag : flags) flag.configurable = true;
  return flags;
}

Result<MountPlan> PlanMount(const Arguments& arguments, const MountTable& table) {
  MountPlan plan;
  pb::NodeSettings& node = plan.node;
  *node.mutable_link() = PCACHE_TRY(PlanLink(arguments));
  node.set_memory_bytes(
      PCACHE_TRY(SizeAtLeast(arguments, "memory", kMinMemoryBytes, kDefaultMemoryBytes)));
  node.set_cache_bytes(PCACHE_TRY(SizeAtLeast(arguments, "cache-size", kMinCacheBytes, 0)));
  node.set_verify_always(PCACHE_TRY(arguments.Choice("verify", 0, {"auto", "always"})) == 1);
  for (const std::string& directory : arguments.Texts("cache-dir")) {
    node.add_cache_directories(PCACHE_TRY(table.Resolve(directory)));
  }

  plan.directory = PCACHE_TRY(table.Resolve(arguments.operands.back()));
  plan.state = PCACHE_TRY(table.Resolve(
      arguments.Has("state") ? arguments.Text("state")
                             : DefaultStatePath(node.link().url(), node.link().endpoint())));
  plan.allow_other = arguments.IsOn("allow-other");
  plan.passthrough = !arguments.IsOn("no-passthrough") && !node.verify_always();
  plan.foreground = arguments.IsOn("foreground");
  plan.log_level = static_cast<LogLevel>(
      PCACHE_TRY(arguments.Choice("log-level", 1, {"debug", "info", "warning", "error"})));
  PCACHE_TRY(CheckPlaces(plan, table));
  return plan;
}

}  // namespace pcache::cli
