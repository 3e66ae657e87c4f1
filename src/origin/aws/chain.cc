#include "origin/aws/chain.h"

#include "base/text.h"
#include "origin/aws/issuers.h"

namespace pcache::origin::aws {
namespace {

using MaybeCredentials = Result<std::optional<Credentials>>;

constexpr int kMaxRoleChain = 8;

// Records where credentials came from, or failed to.
Result<Credentials> From(std::string source, Result<Credentials> found) {
  if (!found) return Wrap(std::move(found).error(), "get credentials from " + source);
  found->source = std::move(source);
  return found;
}

Result<Credentials> KeyPair(const Values& values, std::string_view access, std::string_view secret,
                            std::string_view token) {
  if (!values.Has(access) || !values.Has(secret)) {
    return Fail(Code::kDenied, "set both {} and {}", access, secret);
  }
  return Credentials{.access_key = values.Get(access),
                     .secret_key = values.Get(secret),
                     .session_token = values.Get(token)};
}

Result<Credentials> SectionKeys(const Values& section) {
  return KeyPair(section, "aws_access_key_id", "aws_secret_access_key", "aws_session_token");
}

Result<Credentials> KeysInFile(const std::string& path) {
  const std::string text = PCACHE_TRY(ReadSmallFile(path));
  if (Trim(text).starts_with('{')) return ParseCredentialsJson(text);
  Sections sections = ParseSections(text);
  return SectionKeys(sections.size() == 1 ? sections.begin()->second : sections["default"]);
}

// One walk along the chain, over one reading of the files.
class Chain {
 public:
  Chain(const Values& environment, const Profiles& profiles, const Values& selected,
        const std::string& region, http::Client& client)
      : environment_(environment),
        profiles_(profiles),
        selected_(selected),
        region_(region),
        client_(client) {}

  Result<Credentials> Ambient() {
    if (environment_.Has("AWS_ACCESS_KEY_ID") || environment_.Has("AWS_SECRET_ACCESS_KEY")) {
      return EnvironmentKeys();
    }
    if (!selected_.Has("role_arn") && environment_.Has("AWS_WEB_IDENTITY_TOKEN_FILE")) {
      return WebIdentity({.arn = environment_.Get("AWS_ROLE_ARN"),
                          .session_name = environment_.Get("AWS_ROLE_SESSION_NAME")},
                         environment_.Get("AWS_WEB_IDENTITY_TOKEN_FILE"));
    }
    if (auto found = PCACHE_TRY(InProfile(profiles_.SelectedName(""), selected_, 0))) return *found;
    if (!PCACHE_TRY(ContainerCredentialsUrl(environment_)).empty()) return Container();
    if (auto found = PCACHE_TRY(Instance())) return *found;
    return Fail(Code::kDenied,
                "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "pass --credentials profile:NAME, or --credentials anonymous for a public bucket");
  }

  // NOLINTNEXTLINE(misc-no-recursion): profiles chain, at most kMaxRoleChain deep.
  Result<Credentials> Profile(const std::string& name, int depth) {
    if (depth > kMaxRoleChain) {
      return Fail(Code::kDenied, "source_profile loops through the profile '{}'", name);
    }
    const Values profile = PCACHE_TRY(profiles_.Selected("profile:" + name));
    if (auto found = PCACHE_TRY(InProfile(name, profile, depth))) return *found;
    return Fail(Code::kDenied,
                "the profile '{}' has no credentials; give it aws_access_key_id and "
                "aws_secret_access_key",
                name);
  }

  Result<Credentials> Assume(const Role& role, const Credentials& caller) {
    return From("the role " + role.arn, AssumeRole(client_, PCACHE_TRY(FindSts()), role, caller));
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): see Profile.
  MaybeCredentials InProfile(const std::string& name, const Values& profile, int depth) {
    const std::string source = fmt::format("the profile '{}'", name);
    const bool has_keys = profile.Has("aws_access_key_id") || profile.Has("aws_secret_access_key");
    // As another's source, a profile offers its keys before its role; so it can be its own source.
    if (profile.Has("role_arn") && (depth == 0 || !has_keys)) return RoleOf(source, profile, depth);
    if (has_keys) return From(source, SectionKeys(profile));
    if (profile.Has("credential_process")) {
      return From("the credential_process of " + source,
                  RunCredentialProcess(profile.Get("credential_process")));
    }
    if (profile.Has("sso_session") || profile.Has("sso_start_url") ||
        profile.Has("login_session")) {
      return Fail(
          Code::kDenied,
          "{} signs in through SSO or a browser, which PCache cannot do; use a second "
          "profile with 'credential_process = aws configure export-credentials --profile {}'",
          source, name);
    }
    return std::nullopt;
  }

  // NOLINTNEXTLINE(misc-no-recursion): see Profile.
  Result<Credentials> RoleOf(const std::string& source, const Values& profile, int depth) {
    const Role role{.arn = profile.Get("role_arn"),
                    .session_name = profile.Get("role_session_name"),
                    .external_id = profile.Get("external_id"),
                    .duration_seconds = profile.Get("duration_seconds")};
    if (profile.Has("web_identity_token_file")) {
      return WebIdentity(role, profile.Get("web_identity_token_file"));
    }
    if (profile.Has("mfa_serial")) {
      return Fail(Code::kDenied,
                  "{} needs an MFA code, which a daemon cannot ask for; use a "
                  "credential_process",
                  source);
    }
    if (profile.Has("source_profile")) {
      return Assume(role, PCACHE_TRY(Profile(profile.Get("source_profile"), depth + 1)));
    }
    const std::string kind = profile.Get("credential_source");
    if (kind == "Environment") return Assume(role, PCACHE_TRY(EnvironmentKeys()));
    if (kind == "EcsContainer") return Assume(role, PCACHE_TRY(Container()));
    if (kind == "Ec2InstanceMetadata") {
      if (auto caller = PCACHE_TRY(Instance())) return Assume(role, *caller);
    }
    return Fail(Code::kDenied,
                "{} has a role_arn but no working source_profile or credential_source", source);
  }

  Result<Credentials> EnvironmentKeys() {
    return From("the environment", KeyPair(environment_, "AWS_ACCESS_KEY_ID",
                                           "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"));
  }

  Result<Credentials> WebIdentity(const Role& role, const std::string& token_file) {
    return From("the web identity in " + token_file,
                AssumeRoleWithWebIdentity(client_, PCACHE_TRY(FindSts()), role, token_file));
  }

  Result<Credentials> Container() {
    return From("the container agent", FetchContainerCredentials(client_, environment_));
  }

  MaybeCredentials Instance() {
    auto found = FetchInstanceCredentials(client_, environment_, selected_);
    if (!found) return Wrap(std::move(found).error(), "get credentials from instance metadata");
    if (std::optional<Credentials>& credentials = *found) credentials->source = "instance metadata";
    return found;
  }

  [[nodiscard]] Result<Sts> FindSts() const {
    auto endpoint =
        http::ParseUrl(FirstSet({profiles_.EndpointFor("sts", selected_),
                                 fmt::format("sts.{}.{}", region_, DomainOf(region_))}));
    if (!endpoint) return Wrap(std::move(endpoint).error(), "the STS endpoint is not a URL");
    return Sts{.endpoint = *std::move(endpoint), .region = region_};
  }

  const Values& environment_;
  const Profiles& profiles_;
  const Values& selected_;
  const std::string& region_;
  http::Client& client_;
};

Result<Credentials> Resolve(std::string_view reference, const Values& environment,
                            const std::string& region, http::Client& client) {
  if (reference == "anonymous") return Credentials{.source = "anonymous access"};
  const std::string argument(reference.substr(reference.find(':') + 1));
  if (reference.starts_with("file:")) return From("the file " + argument, KeysInFile(argument));

  const Profiles profiles = PCACHE_TRY(Profiles::Load(environment));
  const Values selected = PCACHE_TRY(profiles.Selected(reference));
  Chain chain(environment, profiles, selected, region, client);
  if (reference.starts_with("profile:")) return chain.Profile(argument, 0);
  Credentials ambient = PCACHE_TRY(chain.Ambient());
  if (reference.starts_with("role:")) return chain.Assume({.arn = argument}, ambient);
  return ambient;
}

}  // namespace

Status CheckReference(std::string_view reference) {
  if (reference.empty() || reference == "anonymous") return {};
  for (const std::string_view kind : {"profile:", "role:", "file:"}) {
    if (reference.starts_with(kind) && reference.size() > kind.size()) return {};
  }
  // Not echoed: it may be the secret itself.
  return Fail(Code::kInvalid,
              "--credentials takes a reference, never a key: profile:NAME, role:ARN, file:PATH or "
              "anonymous");
}

std::string_view DomainOf(std::string_view region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

Result<Credentials> FindCredentials(std::string_view reference, const Values& environment,
                                    const std::string& region, http::Client& client) {
  Result<Credentials> found = Resolve(reference, environment, region, client);
  // A missing key file must not read as a missing object.
  if (!found && !Is(found, Code::kUnavailable) && !Is(found, Code::kInterrupted)) {
    found.error().code = Code::kDenied;
  }
  return found;
}

}  // namespace pcache::origin::aws
