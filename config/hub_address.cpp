#include "config/hub_address.h"

#include <algorithm>
#include <charconv>

#include "config/spelling.h"
#include "core/check.h"
#include "io/folders.h"

namespace braid {
namespace {

bool is_word_character(char byte) {
  return ('a' <= byte && byte <= 'z') || ('A' <= byte && byte <= 'Z') || ('0' <= byte && byte <= '9') || byte == '_';
}

/// Removes and returns what comes before the first of `stops`, or all.
std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// The cache joins an owner and a name with --, so neither may hold that.
bool is_repository_name(std::string_view name) {
  constexpr size_t longest = 96;
  return !name.empty() && name.size() <= longest && is_word_character(name.front()) && is_word_character(name.back()) &&
         std::ranges::all_of(name, [](char byte) { return is_word_character(byte) || byte == '-' || byte == '.'; }) &&
         name.find("--") == name.npos && name.find("..") == name.npos;
}

bool is_revision_name(std::string_view name) {
  return is_plain_path(name) && !is_commit(name) &&
         std::ranges::none_of(name, [](unsigned char byte) { return byte <= ' ' || byte == ':'; });
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = &text[i + 1];
      if (unsigned char code = 0; std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) {
        byte = code;
        i += 2;
      }
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

// A slash ends the revision, except in the hub's own names for pull requests and converted copies.
std::string take_revision(std::string_view& text) {
  std::string revision;
  for (const std::string_view prefix : {"refs/pr/", "refs/convert/"}) {
    if (revision.empty() && take_prefix(text, prefix)) revision = prefix;
  }
  return revision + percent_decoded(take_until(text, ":/"));
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool is_plain_path(std::string_view path) {
  while (is_plain_name(take_until(path, "/"))) {
    if (!take_prefix(path, "/")) return true;
  }
  return false;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char byte : text) {
    const bool stays =
        is_word_character(byte) || byte == '-' || byte == '.' || byte == '~' || kept.find(byte) != kept.npos;
    encoded += stays ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return encoded;
}

HubAddress HubAddress::parse(std::string_view text) {
  const auto expect = [text](bool holds, std::string_view rule) {
    require<ConfigError>(holds, "is \"{}\", but {}", settings::excerpt(text), rule);
  };
  constexpr std::string_view form =
      "the hub's addresses are hf://owner/name for a model and hf://datasets/owner/name for a data set, perhaps with "
      "@revision and /path";
  std::string_view rest = text;
  expect(take_prefix(rest, "hf://") && !rest.starts_with("spaces/") && !rest.starts_with("buckets/"), form);
  HubAddress address{.is_dataset = take_prefix(rest, "datasets/")};
  if (!address.is_dataset) take_prefix(rest, "models/");
  const std::string_view owner = take_until(rest, "/");
  take_prefix(rest, "/");
  const std::string_view name = take_until(rest, "@/");
  expect(is_repository_name(owner) && is_repository_name(name) && owner != "datasets" && owner != "models" &&
             owner != "spaces" && owner != "buckets",
         form);
  address.repository = fmt::format("{}/{}", owner, name);

  if (take_prefix(rest, "@")) {
    std::string revision = take_revision(rest);
    (is_commit(revision) ? address.commit : address.revision) = std::move(revision);
    expect(is_revision_name(address.revision), "a branch, a tag or a commit must follow the @");
    if (take_prefix(rest, ":")) {
      address.commit = take_until(rest, "/");
      expect(is_commit(address.commit), "only a full commit may follow a revision and a colon");
    }
  }
  take_prefix(rest, "/");
  if (rest.ends_with('/')) rest.remove_suffix(1);
  expect(rest.empty() || is_plain_path(rest), "a path in a repository has no empty, . or .. parts");
  address.path = rest;
  return address;
}

std::string HubAddress::text() const {
  std::string text = fmt::format("hf://{}{}", is_dataset ? "datasets/" : "", repository);
  const bool is_named = revision != "main";
  if (is_named) text += "@" + percent_encoded(revision);
  if (!commit.empty()) text += (is_named ? ":" : "@") + commit;
  return path.empty() ? text : text + "/" + path;
}

HubAddress HubAddress::with_path(std::string other) const {
  HubAddress address = *this;
  address.path = std::move(other);
  return address;
}

}  // namespace braid
