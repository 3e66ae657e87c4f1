#include "origin/aws/issuers.h"

#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "base/text.h"
#include "origin/aws/sigv4.h"
#include "origin/aws/subprocess.h"
#include "origin/http/fields.h"

namespace pcache::origin::aws {
namespace {

constexpr Duration kProcessTimeout = 60s;
// Off EC2 nothing answers, and the user is waiting to hear that there are no credentials.
constexpr Duration kMetadataTimeout = 1s;
constexpr std::string_view kContainerAgent = "169.254.170.2";

Result<Credentials> Validated(Credentials credentials, std::string_view expiration) {
  if (credentials.access_key.empty() || credentials.secret_key.empty()) {
    return Fail(Code::kDenied, "AccessKeyId or SecretAccessKey is missing");
  }
  if (expiration.empty()) return credentials;
  credentials.expires_ns = http::ParseIsoDate(expiration);
  if (!credentials.expires_ns) return Fail(Code::kDenied, "Expiration is not an ISO 8601 time");
  return credentials;
}

std::unexpected<Error> IssuerFailure(const http::Response& response, std::string_view detail = "") {
  if (response.fault != http::Fault::kNone) {
    return Fail(Code::kUnavailable, "{}", response.fault_text);
  }
  const bool passing = response.status >= http::kInternalServerError ||
                       response.status == http::kTooManyRequests || detail.contains("Throttl");
  return Fail(passing ? Code::kUnavailable : Code::kDenied, "HTTP {}{}", response.status, detail);
}

Result<Credentials> CallSts(http::Client& client, const Sts& sts, const Role& role,
                            http::Query form, const Credentials* caller) {
  form["Version"] = "2011-06-15";
  form["RoleArn"] = role.arn;
  form["RoleSessionName"] = FirstSet({role.session_name, "pcache"});
  if (!role.duration_seconds.empty()) form["DurationSeconds"] = role.duration_seconds;
  const std::string body = http::QueryString(form);
  http::Request request{.method = "POST",
                        .url = sts.endpoint.text() + '/',
                        .headers = {{"host", sts.endpoint.authority()},
                                    {"content-type", "application/x-www-form-urlencoded"}},
                        .body = http::TextBody(body),
                        .bypass_proxy = sts.endpoint.is_loopback()};
  if (caller != nullptr) {
    Sign({.method = request.method,
          .path = sts.endpoint.path + '/',
          .payload_hash = Sha256Hex(body),
          .region = sts.region,
          .service = "sts",
          .time_ns = SystemClock().NowNs()},
         *caller, request.headers);
  }

  const http::Response response = PCACHE_TRY(client.Send(request));
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  const pugi::xml_node root = document.document_element();
  if (!response.ok()) {
    // Only the code: the message can quote the request, tokens and all.
    return IssuerFailure(
        response,
        fmt::format(" {} from {}", root.child("Error").child_value("Code"), sts.endpoint.text()));
  }
  const pugi::xml_node issued =
      root.child((form["Action"] + "Result").c_str()).child("Credentials");
  return Validated({.access_key = issued.child_value("AccessKeyId"),
                    .secret_key = issued.child_value("SecretAccessKey"),
                    .session_token = issued.child_value("SessionToken")},
                   issued.child_value("Expiration"));
}

Result<std::string> ReadToken(const std::string& path) {
  const auto text = ReadSmallFile(path);
  if (!text) return Fail(Code::kDenied, "{}", text.error().message);
  return std::string(Trim(*text));
}

}  // namespace

Result<Credentials> ParseCredentialsJson(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Fail(Code::kDenied, "the credentials are not a JSON object");
  const auto field = [&](const char* name) {
    const auto found = json.find(name);
    return found != json.end() && found->is_string() ? found->get<std::string>() : "";
  };
  return Validated({.access_key = field("AccessKeyId"),
                    .secret_key = field("SecretAccessKey"),
                    .session_token = FirstSet({field("SessionToken"), field("Token")})},
                   field("Expiration"));
}

Result<Credentials> RunCredentialProcess(const std::string& command) {
  return ParseCredentialsJson(PCACHE_TRY(CaptureOutput(command, kProcessTimeout)));
}

Result<Credentials> AssumeRole(http::Client& client, const Sts& sts, const Role& role,
                               const Credentials& caller) {
  http::Query form{{"Action", "AssumeRole"}};
  if (!role.external_id.empty()) form["ExternalId"] = role.external_id;
  return CallSts(client, sts, role, std::move(form), &caller);
}

Result<Credentials> AssumeRoleWithWebIdentity(http::Client& client, const Sts& sts,
                                              const Role& role, const std::string& token_file) {
  if (role.arn.empty()) {
    return Fail(Code::kDenied, "a web identity needs a role; set AWS_ROLE_ARN or role_arn");
  }
  const std::string token = PCACHE_TRY(ReadToken(token_file));
  return CallSts(client, sts, role,
                 {{"Action", "AssumeRoleWithWebIdentity"}, {"WebIdentityToken", token}}, nullptr);
}

Result<std::string> ContainerCredentialsUrl(const Values& environment) {
  const std::string relative = environment.Get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  std::string url = relative.empty() ? environment.Get("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                                     : fmt::format("http://{}{}", kContainerAgent, relative);
  if (url.empty()) return url;
  const auto parsed = http::ParseUrl(url);
  if (parsed && url.contains("://") &&
      (parsed->scheme == "https" || parsed->is_loopback() || parsed->host == kContainerAgent ||
       parsed->host == "169.254.170.23" || parsed->host == "[fd00:ec2::23]")) {
    return url;
  }
  return Fail(Code::kDenied,
              "AWS_CONTAINER_CREDENTIALS_FULL_URI must use https, or name this host or the "
              "container agent");
}

Result<Credentials> FetchContainerCredentials(http::Client& client, const Values& environment) {
  http::Request request{.url = PCACHE_TRY(ContainerCredentialsUrl(environment))};
  if (request.url.empty()) return Fail(Code::kDenied, "no AWS_CONTAINER_CREDENTIALS_* URI is set");
  request.bypass_proxy = request.url.starts_with("http:");
  const std::string token_file = environment.Get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token = token_file.empty()
                                ? environment.Get("AWS_CONTAINER_AUTHORIZATION_TOKEN")
                                : PCACHE_TRY(ReadToken(token_file));
  if (!token.empty()) request.headers["authorization"] = token;
  const http::Response response = PCACHE_TRY(client.Send(request));
  if (!response.ok()) return IssuerFailure(response);
  return ParseCredentialsJson(response.body);
}

Result<std::optional<Credentials>> FetchInstanceCredentials(http::Client& client,
                                                            const Values& environment,
                                                            const Values& profile) {
  if (environment.IsTrue("AWS_EC2_METADATA_DISABLED")) return std::nullopt;
  const bool ipv6 =
      http::Lowercase(FirstSet({environment.Get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
                                profile.Get("ec2_metadata_service_endpoint_mode")})) == "ipv6";
  const http::Url service = PCACHE_TRY(
      http::ParseUrl(FirstSet({environment.Get("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
                               profile.Get("ec2_metadata_service_endpoint"),
                               ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254"})));

  http::Request request{.method = "PUT",
                        .url = service.text() + "/latest/api/token",
                        .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "60"}},
                        .stall_timeout = kMetadataTimeout,
                        .bypass_proxy = true};
  const http::Response token = PCACHE_TRY(client.Send(request));
  if (!token.ok()) return std::nullopt;

  request.method = "GET";
  request.url = service.text() + "/latest/meta-data/iam/security-credentials/";
  request.headers = {{"x-aws-ec2-metadata-token", std::string(Trim(token.body))}};
  const http::Response role = PCACHE_TRY(client.Send(request));
  if (role.status == http::kNotFound) return std::nullopt;
  if (!role.ok()) return IssuerFailure(role);

  request.url += Trim(role.body);
  const http::Response issued = PCACHE_TRY(client.Send(request));
  if (!issued.ok()) return IssuerFailure(issued);
  return PCACHE_TRY(ParseCredentialsJson(issued.body));
}

}  // namespace pcache::origin::aws
