#include "origin/http/authorities.h"

#include <curl/curl.h>
#include <unistd.h>

#include <filesystem>

namespace pcache::origin::http {
namespace {

bool HasHashedCertificates(const char* directory) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".0") return true;
  }
  return false;
}

Authorities FindAuthorities() {
  const curl_version_info_data& built = *curl_version_info(CURLVERSION_NOW);
  // Loading a bundle costs every connection its own copy of every certificate, whereas a hashed
  // directory is read one certificate at a time.
  if (built.capath != nullptr && HasHashedCertificates(built.capath)) {
    return {.directory = built.capath};
  }
  for (const char* file : {
           built.cainfo,
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch.
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat, Fedora, Amazon Linux.
           "/etc/ssl/certs/ca-bundle.crt",                       // The same, and NixOS.
           "/etc/ssl/ca-bundle.pem",                             // SUSE.
           "/etc/ssl/cert.pem",
       }) {
    if (file != nullptr && access(file, R_OK) == 0) return {.file = file};
  }
  return {.file = built.cainfo};  // The error then names it.
}

}  // namespace

Authorities SystemAuthorities() {
  static const Authorities kFound = FindAuthorities();
  return kFound;
}

}  // namespace pcache::origin::http
