#include "data/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include <pwd.h>
#include <unistd.h>

#include "config/fields.h"
#include "config/spelling.h"
#include "core/check.h"

namespace braid::hub {
namespace {

namespace fs = std::filesystem;

/// The first of these that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string word = settings::lower_case(variable(names));
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

std::string home_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  require<ConfigError>(user != nullptr, "this user has no home folder for the hub's cache; set HF_HOME");
  return user->pw_dir;
}

// No shell reads a container's or a service's variables, so the Python client expands ~, $NAME and ${NAME} itself.
fs::path expanded(std::string text) {
  constexpr std::string_view name_characters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, home_folder());
  for (size_t sign = text.find('$'); sign != text.npos; sign = text.find('$', sign)) {
    const size_t braces = text[sign + 1] == '{' ? 1 : 0;
    const size_t begin = sign + 1 + braces;
    const size_t end = std::min(text.find_first_not_of(name_characters, begin), text.size());
    const std::string value = variable({text.substr(begin, end - begin).c_str()});
    if (!value.empty()) text.replace(sign, end + braces - sign, value);
    sign += std::max<size_t>(value.size(), 1);
  }
  return fs::absolute(text);
}

std::chrono::seconds timeout_in(const char* name, std::chrono::seconds usual) {
  constexpr uint64_t longest = 3600;  // people write billions to mean no limit, which libcurl would refuse
  const uint64_t seconds = settings::parse_whole(variable({name})).value_or(0);
  return seconds == 0 ? usual : std::chrono::seconds(std::min(seconds, longest));
}

// A line break in a token would start another header.
std::string without_blanks(std::string token) {
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const auto path_in = [](std::initializer_list<const char*> names, const auto& usual) {
    const std::string given = variable(names);
    return given.empty() ? fs::path(usual()) : expanded(given);
  };
  const auto hub_home = [&] {
    return path_in({"HF_HOME"}, [&] {
      return path_in({"XDG_CACHE_HOME"}, [] { return home_folder() + "/.cache"; }) / "huggingface";
    });
  };

  Settings read{.endpoint = variable({"HF_ENDPOINT"}),
                .cache = path_in({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, [&] { return hub_home() / "hub"; }),
                .offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  if (read.endpoint.empty()) read.endpoint = "https://huggingface.co";
  while (read.endpoint.ends_with('/')) read.endpoint.pop_back();
  read.lookup_timeout = timeout_in("HF_HUB_ETAG_TIMEOUT", read.lookup_timeout);
  read.download_timeout = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT", read.download_timeout);
  if (read.offline || is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return read;

  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    read.token = without_blanks(variable({name}));
    read.token_source = name;
    if (!read.token.empty()) return read;
  }
  read.token_source = path_in({"HF_TOKEN_PATH"}, [&] { return hub_home() / "token"; });
  std::string stored;
  std::getline(std::ifstream(read.token_source), stored, '\0');
  read.token = without_blanks(stored);
  return read;
}

}  // namespace braid::hub
