#pragma once

#include <braid/braid.h>

namespace braid::cli {

/// `braid eval`. `words` are as for Settings.
int evaluate(const std::string& model, const std::vector<std::string>& words);

/// `braid sample`.
int sample(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling);
/// The same without a prompt: it answers each line of standard input, in one conversation.
int converse(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling);

}  // namespace braid::cli
