#include "cli/link_flags.h"

#include <algorithm>
#include <limits>

#include "cli/output.h"
#include "master/master.h"
#include "origin/open.h"

namespace pcache::cli {
namespace {

Result<std::string> OriginUrl(const std::string& source) {
  std::string url = PCACHE_TRY(origin::CanonicalUrl(source));
  if (IsUtf8(url)) return url;
  return Fail(Code::kInvalid, "the source {} is not UTF-8; rename it", url);
}

Status ApplyCopies(const Arguments& arguments, pb::Link& link) {
  if (!arguments.Has("copies")) return {};
  const uint32_t copies = arguments.Number("copies", 0, 10, kMaxLinkCopies).value_or(0);
  if (copies == 0 && arguments.Text("copies") != "default") {
    return arguments.Refuse("copies", fmt::format("expected 1 to {}, or default", kMaxLinkCopies));
  }
  link.set_copies(copies);
  return {};
}

Status ApplyMarkers(const Arguments& arguments, pb::Link& link) {
  if (!arguments.Has("marker")) return {};
  *link.mutable_markers() = master::DefaultLink(link.url()).markers();
  for (const std::string& marker : arguments.Texts("marker")) {
    if (marker.contains('/')) {
      return Fail(Code::kInvalid, "the marker '{}' must match a name, with no '/'", marker);
    }
    link.add_markers(marker);
  }
  return {};
}

}  // namespace

std::vector<Flag> LinkFlags() {
  using enum Flag::Kind;
  return {
      {"endpoint", kText, "URL", "The S3 service, if it is not AWS; or the Azure account's"},
      {"region", kText, "REGION", "The bucket's region"},
      {"credentials", kText, "REF", "profile:NAME, role:ARN, file:PATH or anonymous"},
      {"addressing", kText, "STYLE", "path or virtual"},
      {"provider", kText, "NAME", "aws, minio, oss, obs, bos, gcs or r2 (told from the endpoint)"},
      {"copies", kText, "N", "Workers that hold a write (2, once a cluster has had two)"},
      {"refresh", kText, "TIME", "How soon outside changes show (60s)"},
      {"read-only", kSwitch, "", "Refuse all changes"},
      {"write-through", kSwitch, "", "Make fsync and close wait for the origin"},
      {"upload-delay", kText, "TIME", "How long a change rests before it is uploaded (1s)"},
      {"trash", kText, "TIME", "How long what is deleted or overwritten can be restored (0)"},
      {"auto-warm", kSwitch, "", "Warm a directory or dataset once a job begins to read it"},
      {"marker", kTexts, "PATTERN", "One more name to upload after its neighbours; repeatable"},
      {"uid", kText, "N", "The owner of objects that record none (you)"},
      {"gid", kText, "N", "Their group (yours)"},
      {"umask", kText, "MASK", "Their mode mask (022)"},
  };
}

Result<pb::Link> PlanLink(const Arguments& arguments, const std::string& source) {
  pb::Link link = master::DefaultLink(PCACHE_TRY(OriginUrl(source)));
  PCACHE_TRY(ApplyLinkFlags(arguments, link));
  return link;
}

Status ApplyLinkFlags(const Arguments& arguments, pb::Link& link) {
  for (const char* flag :
       {"endpoint", "region", "credentials", "addressing", "provider", "marker"}) {
    if (!std::ranges::all_of(arguments.Texts(flag), IsUtf8)) {
      return Fail(Code::kInvalid, "--{} must be UTF-8", flag);
    }
  }
  for (const char* flag : {"region", "addressing", "provider"}) {
    if (link.url().starts_with("az://") && arguments.IsTyped(flag)) {
      return Fail(Code::kInvalid,
                  "--{} is for s3://; an az:// origin takes only --endpoint and --credentials",
                  flag);
    }
  }
  if (arguments.Has("endpoint")) link.set_endpoint(arguments.Text("endpoint"));
  if (arguments.Has("region")) link.set_region(arguments.Text("region"));
  if (arguments.Has("credentials")) link.set_credentials(arguments.Text("credentials"));
  if (arguments.Has("addressing")) link.set_addressing(arguments.Text("addressing"));
  if (arguments.Has("provider")) link.set_provider(arguments.Text("provider"));
  if (arguments.Has("read-only")) link.set_read_only(arguments.IsOn("read-only"));
  if (arguments.Has("write-through")) link.set_write_through(arguments.IsOn("write-through"));
  link.set_refresh_ns(PCACHE_TRY(arguments.Time("refresh", Duration(link.refresh_ns()))).count());
  link.set_upload_delay_ns(
      PCACHE_TRY(arguments.Time("upload-delay", Duration(link.upload_delay_ns()))).count());
  link.set_trash_ns(PCACHE_TRY(arguments.Time("trash", Duration(link.trash_ns()))).count());
  if (arguments.Has("auto-warm")) link.set_auto_warm(arguments.IsOn("auto-warm"));
  constexpr uint32_t kMaxId = std::numeric_limits<uint32_t>::max() - 1;
  link.set_uid(PCACHE_TRY(arguments.Number("uid", link.uid(), 10, kMaxId)));
  link.set_gid(PCACHE_TRY(arguments.Number("gid", link.gid(), 10, kMaxId)));
  link.set_umask(PCACHE_TRY(arguments.Number("umask", link.umask(), 8, 0777)));
  PCACHE_TRY(ApplyCopies(arguments, link));
  return ApplyMarkers(arguments, link);
}

}  // namespace pcache::cli
