#include "store/etcd/tls_files.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <array>
#include <cerrno>

#include "base/unique_fd.h"

namespace pcache::store::etcd {
namespace {

constexpr size_t kMaxPemFileBytes = 4 * kMiB;

Result<std::string> ReadPemFile(const std::string& path) {
  const std::string attempt = fmt::format("read {}", path);
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return FailErrno(errno, attempt);
  std::string text;
  for (std::array<char, 4 * kKiB> piece{}; text.size() <= kMaxPemFileBytes;) {
    const ssize_t count = read(file.get(), piece.data(), piece.size());
    if (count < 0) return FailErrno(errno, attempt);
    if (count == 0) return text;
    text.append(piece.data(), count);
  }
  return Fail(Code::kInvalid, "{} is too large for a PEM file", path);
}

template <typename T>
using PemObject = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
PemObject<T> ParsePem(const std::string& text, T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                      void (*release)(T*)) {
  const PemObject<BIO> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                             BIO_vfree);
  // Without a callback, OpenSSL would ask the terminal for a passphrase.
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  PemObject<T> parsed(parse(input.get(), nullptr, no_passphrase, nullptr), release);
  ERR_clear_error();
  return parsed;
}

Result<PemObject<X509>> ParseCertificate(const std::string& text, const std::string& path) {
  PemObject<X509> certificate = ParsePem(text, PEM_read_bio_X509, X509_free);
  if (!certificate) return Fail(Code::kInvalid, "{} holds no PEM certificate", path);
  return certificate;
}

}  // namespace

Result<std::optional<TlsKeys>> ReadTlsFiles(const EtcdOptions& options) {
  if (options.certificate_file.empty() != options.key_file.empty()) {
    return Fail(Code::kInvalid, "a client certificate and its key go together; give both files");
  }
  if (options.ca_file.empty() && options.key_file.empty()) return std::nullopt;

  TlsKeys keys;
  if (!options.ca_file.empty()) {
    keys.authorities = PCACHE_TRY(ReadPemFile(options.ca_file));
    PCACHE_TRY(ParseCertificate(keys.authorities, options.ca_file));
  }
  if (options.key_file.empty()) return keys;

  keys.certificate = PCACHE_TRY(ReadPemFile(options.certificate_file));
  keys.key = PCACHE_TRY(ReadPemFile(options.key_file));
  const auto certificate = PCACHE_TRY(ParseCertificate(keys.certificate, options.certificate_file));
  const auto key = ParsePem(keys.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) {
    return Fail(Code::kInvalid, "{} holds no PEM private key without a passphrase",
                options.key_file);
  }
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    ERR_clear_error();
    return Fail(Code::kInvalid, "{} is not the key of {}", options.key_file,
                options.certificate_file);
  }
  return keys;
}

}  // namespace pcache::store::etcd
