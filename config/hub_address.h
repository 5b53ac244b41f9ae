#pragma once

#include <string>
#include <string_view>

namespace braid {

/// Whether a setting names something on the Hugging Face Hub, and not a path on this machine.
inline bool is_hub_address(std::string_view text) { return text.starts_with("hf://"); }

/// Whether this is a full Git commit: 40 hexadecimal digits in lower case.
bool is_commit(std::string_view text);
/// Whether joining `path` to a folder gives something below that folder.
bool is_plain_path(std::string_view path);
/// Escapes all that a URL reserves, except the characters in `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = "");

/// hf://[datasets/]owner/name[@revision][/path], as the hub's Python client reads it. An address is pinned once it has
/// a commit. It is then written with @commit, or with @revision:commit if it asked for another revision than main, so
/// that a later command can be told from one that asks for something else. Git allows no colon in a name.
struct HubAddress {
  bool is_dataset = false;
  std::string repository;         ///< owner/name
  std::string revision = "main";  ///< A branch, a tag or the start of a commit.
  std::string commit;             ///< Empty unless it is pinned.
  std::string path;               ///< A file, folder or glob in the repository. Empty for all of it.

  /// A ConfigError's message is the rest of a sentence that starts with the key.
  static HubAddress parse(std::string_view text);
  std::string text() const;

  /// The address of another path in the same revision.
  HubAddress with_path(std::string other) const;
  bool is_in_repository_of(const HubAddress& other) const {
    return is_dataset == other.is_dataset && repository == other.repository;
  }

  bool operator==(const HubAddress&) const = default;
};

}  // namespace braid
