#include "data/file_roles.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace braid {
namespace {

namespace fs = std::filesystem;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// The runs of letters, in lower case.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char byte : name) {
    if (const char lower = static_cast<char>(byte | 0x20); 'a' <= lower && lower <= 'z') {
      words.back() += lower;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

bool is_description(const fs::path& file) {
  const std::string name = file.filename();
  const std::string extension = file.extension();
  const std::string first_word = words_of(name).front();
  const bool is_prose = is_among(extension, {"", ".md", ".txt", ".rst", ".html", ".pdf", ".bib"});
  const bool is_loading_script = extension == ".py" && file.stem() == file.parent_path().filename();
  return (is_prose && is_among(first_word, {"readme", "license", "licence", "copying", "notice", "citation",
                                            "changelog", "datasheet", "datacard"})) ||
         is_loading_script || is_among(extension, {".yaml", ".yml", ".cff", ".md5", ".sha256"}) ||
         is_among(extension, {".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"}) ||
         is_among(file.stem().native(), {"metadata", "dataset-metadata", "dataset_card", "MD5SUMS", "SHA256SUMS"}) ||
         is_among(name, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "croissant.json",
                         "manifest.json", "meta.pkl", "_metadata", "_common_metadata"});
}

}  // namespace

// The names of splits are those that Hugging Face's `datasets` knows, and a few more. The first one in a path decides.
FileRole role_of(const fs::path& file, const fs::path& root) {
  if (is_description(file)) return FileRole::description;
  for (const std::string& word : words_of(file.lexically_relative(root).native())) {
    if (is_among(word, {"train", "training", "trainset"})) return FileRole::training_split;
    if (is_among(word, {"validation", "valid", "val", "dev", "devset", "test", "testing", "testset", "eval",
                        "evaluation", "heldout", "holdout"})) {
      return FileRole::held_out_split;
    }
  }
  return FileRole::data;
}

}  // namespace braid
