#include "data/hub/listing.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>
#include <openssl/evp.h>

#include "config/hub_address.h"
#include "data/hub/system_library.h"
#include "io/file.h"
#include "io/json.h"

namespace braid::hub {
namespace {

namespace fs = std::filesystem;

constexpr int cached_listing_version = 1;
constexpr size_t sha1_digits = 40;
constexpr size_t sha256_digits = 64;

std::string read_digest(const JsonField& field, size_t digits) {
  std::string digest = field.text();
  const bool is_hex = digest.size() == digits && digest.find_first_not_of("0123456789abcdef") == digest.npos;
  if (!is_hex && digest != std::string(digits, '*')) field.refuse(fmt::format("must be {} hexadecimal digits", digits));
  return digest;
}

std::string text_or_none(const JsonField& field) { return field.present() ? field.text() : ""; }

void add_file(Listing& listing, const std::string& path, const JsonField& place, ListedFile file) {
  constexpr size_t longest_path = 4096;
  if (!is_plain_path(path) || path.size() > longest_path) place.refuse("a file's path must stay within its repository");
  listing[path] = std::move(file);
}

/// Plays the glob over the path's names, keeping every place in the glob that they may have reached.
bool matches(const std::vector<std::string>& glob, const fs::path& file) {
  std::vector<bool> reached(glob.size() + 1);
  reached.front() = true;
  const auto skip_empty_runs = [&] {
    for (size_t place = 0; place < glob.size(); ++place) {
      if (reached[place] && glob[place] == "**") reached[place + 1] = true;
    }
  };
  skip_empty_runs();
  for (const fs::path& name : file) {
    std::vector<bool> next(reached.size());
    for (size_t place = 0; place < glob.size(); ++place) {
      if (!reached[place]) continue;
      if (glob[place] == name.native() || fnmatch(glob[place].c_str(), name.c_str(), FNM_PERIOD) == 0)
        next[glob[place] == "**" ? place : place + 1] = true;
    }
    reached = std::move(next);
    skip_empty_runs();
  }
  return reached.back();
}

struct Crypto : SystemLibrary {
  Crypto() : SystemLibrary("libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)) {}

  BRAID_IMPORT(EVP_MD_CTX_new);
  BRAID_IMPORT(EVP_MD_CTX_free);
  BRAID_IMPORT(EVP_sha1);
  BRAID_IMPORT(EVP_sha256);
  BRAID_IMPORT(EVP_DigestInit);
  BRAID_IMPORT(EVP_DigestUpdate);
  BRAID_IMPORT(EVP_DigestFinal);
};

}  // namespace

void add_page(Listing& listing, std::string_view json, const std::string& source) {
  for (const JsonField& entry : JsonField::parse(json, source).items()) {
    if (entry["type"].text() != "file") continue;
    const JsonField lfs = entry["lfs"];
    add_file(listing, entry["path"].text(), entry["path"],
             {.size = (lfs.present() ? lfs : entry)["size"].integer(),
              .blob_id = read_digest(entry["oid"], sha1_digits),
              .lfs_sha256 = lfs.present() ? read_digest(lfs["oid"], sha256_digits) : "",
              .xet_hash = text_or_none(entry["xetHash"])});
  }
}

std::string format_cached_listing(const Listing& listing) {
  nlohmann::json files = nlohmann::json::object();
  for (const auto& [path, file] : listing) {
    nlohmann::json& entry = files[path] = {{"size", file.size}, {"blob_id", file.blob_id}};
    if (!file.lfs_sha256.empty()) entry.update({{"lfs_sha256", file.lfs_sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return nlohmann::json{{"format_version", cached_listing_version}, {"files", std::move(files)}}.dump(1);
}

Listing parse_cached_listing(std::string_view json, const std::string& source) {
  const JsonField root = JsonField::parse(json, source);
  root["format_version"].integer(cached_listing_version, cached_listing_version);
  Listing listing;
  for (const auto& [path, entry] : root["files"].members()) {
    const JsonField lfs = entry["lfs_sha256"];
    add_file(listing, path, entry,
             {.size = entry[lfs.present() ? "lfs_size" : "size"].integer(),
              .blob_id = read_digest(entry["blob_id"], sha1_digits),
              .lfs_sha256 = lfs.present() ? read_digest(lfs, sha256_digits) : "",
              .xet_hash = text_or_none(entry["xet_hash"])});
  }
  return listing;
}

std::vector<std::string> find_matches(const Listing& listing, const std::string& pattern) {
  if (listing.contains(pattern)) return {pattern};
  const fs::path parts = pattern;
  std::vector<std::string> glob(parts.begin(), parts.end());
  glob.emplace_back("**");  // a folder stands for all below it
  std::vector<std::string> found;
  for (const auto& [path, file] : listing) {
    if (matches(glob, path)) found.push_back(path);
  }
  return found;
}

bool has_content(const fs::path& file, const ListedFile& listed, const std::function<void()>& on_wait) {
  const File stored = File::open(file);
  if (stored.size() != listed.size) return false;

  static const Crypto crypto;
  const auto check = [](int result) { require<Error>(result == 1, "OpenSSL cannot compute a digest"); };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(crypto.EVP_MD_CTX_new(), crypto.EVP_MD_CTX_free);
  const bool is_git_blob = listed.lfs_sha256.empty();
  check(crypto.EVP_DigestInit(state.get(), is_git_blob ? crypto.EVP_sha1() : crypto.EVP_sha256()));
  if (is_git_blob) {
    const std::string header = fmt::format("blob {}", listed.size);
    check(crypto.EVP_DigestUpdate(state.get(), header.c_str(), header.size() + 1));  // with its zero byte
  }
  std::vector<std::byte> buffer;
  for (int64_t offset = 0; offset < listed.size; offset += std::ssize(buffer)) {
    buffer.resize(std::min<int64_t>(listed.size - offset, 1 << 20));
    stored.read(offset, buffer);
    check(crypto.EVP_DigestUpdate(state.get(), buffer.data(), buffer.size()));
    on_wait();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(crypto.EVP_DigestFinal(state.get(), digest.data(), &length));
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + length, "")) == listed.etag();
}

}  // namespace braid::hub
