#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "origin/aws/config.h"
#include "origin/aws/credentials.h"
#include "origin/http/client.h"
#include "origin/http/url.h"

// The services and programs that hand out credentials. Each call makes one attempt, and fails with
// kUnavailable if another might succeed. No error repeats what an issuer sent back as a secret.
namespace pcache::origin::aws {

// Parses the JSON that credential_process, containers and instance metadata have in common.
[[nodiscard]] Result<Credentials> ParseCredentialsJson(std::string_view text);

// Runs a profile's credential_process through the shell.
[[nodiscard]] Result<Credentials> RunCredentialProcess(const std::string& command);

struct Sts {
  http::Url endpoint;
  std::string region;
};

struct Role {
  std::string arn;
  std::string session_name;
  std::string external_id;
  std::string duration_seconds;
};

[[nodiscard]] Result<Credentials> AssumeRole(http::Client& client, const Sts& sts, const Role& role,
                                             const Credentials& caller);

[[nodiscard]] Result<Credentials> AssumeRoleWithWebIdentity(http::Client& client, const Sts& sts,
                                                            const Role& role,
                                                            const std::string& token_file);

// Where ECS or EKS serves this container's credentials; empty outside one. Refuses plain HTTP to
// any host but the container agent's or this one, because a token is sent there.
[[nodiscard]] Result<std::string> ContainerCredentialsUrl(const Values& environment);

[[nodiscard]] Result<Credentials> FetchContainerCredentials(http::Client& client,
                                                            const Values& environment);

// Asks IMDSv2. Gives nothing if that is disabled, does not answer, or has no role.
[[nodiscard]] Result<std::optional<Credentials>> FetchInstanceCredentials(http::Client& client,
                                                                          const Values& environment,
                                                                          const Values& profile);

}  // namespace pcache::origin::aws
