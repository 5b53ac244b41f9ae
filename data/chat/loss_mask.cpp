#include "data/chat/loss_mask.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/check.h"

namespace braid {
namespace {

using std::string_view;

// In a skeleton, these stand for each byte of the chat.
constexpr char said = '\0';   // what shows where a message is
constexpr char aside = '\1';  // ids, tools and the like, which may stand in any turn

/// A rendered chat without anything that the chat says.
struct Skeleton {
  Skeleton(const Transcript& transcript, const jinja::Text& rendered) : text(rendered.bytes()) {
    using enum Transcript::Part::Kind;
    for (const auto& [begin, end, origin] : rendered.spans()) {
      // A function's name may come again in the header of the call's result.
      const Transcript::Part& part = transcript.part(origin);
      const bool is_aside = part.kind == call_name ? ends.contains(origin) : part.kind >= detail;
      std::fill(text.begin() + begin, text.begin() + end, is_aside ? aside : said);
      if (is_aside) continue;
      if (stretches.empty() || stretches.back().message != part.message) stretches.push_back({part.message, begin});
      stretches.back().end = ends[origin] = end;
      stretches.back().last_part = origin;
    }
  }

  /// The template's text before a stretch, or after the last one.
  string_view seam_before(size_t stretch) const {
    const size_t begin = stretch > 0 ? stretches[stretch - 1].end : 0;
    return string_view(text).substr(begin, stretch < stretches.size() ? stretches[stretch].begin - begin : text.npos);
  }

  std::string text;
  std::vector<LossMask::Stretch> stretches;
  std::map<jinja::Origin, size_t> ends;
};

// What the template writes after the first `count` messages, if those are all.
std::optional<std::string> tail_of(const Transcript& transcript, size_t count, bool generation_prompt) {
  const std::optional<jinja::Text> text = transcript.prefix(count, generation_prompt);
  if (!text) return std::nullopt;
  const Skeleton skeleton(transcript, *text);
  return std::string(skeleton.seam_before(skeleton.stretches.size()));
}

// What it writes after a stretch, if that one's message is the last.
std::string tail_after(const Transcript& transcript, const LossMask::Stretch& stretch) {
  const Skeleton skeleton(transcript,
                          transcript.prefix(stretch.message + 1, /*generation_prompt=*/false).value_or(jinja::Text()));
  const auto end = skeleton.ends.find(stretch.last_part);
  std::string tail = end == skeleton.ends.end() ? "" : skeleton.text.substr(end->second);
  std::erase(tail, said);
  return tail;
}

// Seams are compared in whole words and markers, so that <think> and <tool_call> have nothing in common.
std::vector<string_view> units_of(string_view text) {
  const auto is_in_word = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte >= 0x80 || byte == aside; };
  std::vector<string_view> units;
  for (; !text.empty(); text.remove_prefix(units.back().size())) {
    size_t size = std::max<size_t>(std::ranges::find_if_not(text, is_in_word) - text.begin(), 1);
    if (text.front() == '<' || text.front() == '[') {
      const size_t close = text.find_first_of("<>[] \n", 1);
      if (close != text.npos && text[close] == (text.front() == '<' ? '>' : ']')) size = close + 1;
    }
    units.push_back(text.substr(0, size));
  }
  return units;
}

size_t common_start(string_view seam, string_view other) {
  const std::vector<string_view> units = units_of(seam);
  const auto differs = std::ranges::mismatch(units, units_of(other)).in1;
  return differs == units.end() ? seam.size() : differs->data() - seam.data();
}

// Where the longest run ends that `seam` shares with `other`. A header is short, so only their ends are searched.
size_t end_of_common_run(string_view seam, string_view other) {
  constexpr size_t most_units = 256;
  const auto last_units = [&](string_view text) {
    const std::vector<string_view> units = units_of(text);
    return std::vector(units.end() - std::min(units.size(), most_units), units.end());
  };
  const std::vector<string_view> others = last_units(other);
  std::vector<size_t> run_bytes(others.size() + 1);  // of the run that ends at this unit and at each of `others`
  size_t longest = 0;
  size_t end = 0;
  for (const string_view unit : last_units(seam)) {
    for (size_t i = others.size(); i > 0; --i) {
      run_bytes[i] = others[i - 1] == unit ? run_bytes[i - 1] + unit.size() : 0;
      if (run_bytes[i] <= longest) continue;
      longest = run_bytes[i];
      end = unit.data() + unit.size() - seam.data();
    }
  }
  return end;
}

Chat followed_by_question(Chat chat) {
  chat.messages.push_back(chat.messages.front());
  return chat;
}

}  // namespace

LossMask::LossMask(const Transcriber& transcriber, Tokenizer tokenizer, std::optional<int32_t> eos)
    : tokenizer_(std::move(tokenizer)), eos_(eos) {
  learn_header(transcriber);
  const Chat answer = sample_chat(/*with_tool=*/false);
  any_added_token_stops_ = !stop_after_sample(transcriber, followed_by_question(answer));
  closes_turns_ = stop_after_sample(transcriber, answer).has_value();
  end_of_answer_ = stop_after_sample(transcriber, followed_by_question(answer));

  Chat call = sample_chat(/*with_tool=*/true);
  end_of_call_ = stop_after_sample(transcriber, call);
  call.messages.pop_back();
  const auto add = [&](std::initializer_list<std::optional<int32_t>> candidates) {
    const auto* stop = std::ranges::find_if(candidates, &std::optional<int32_t>::has_value);
    if (stop != candidates.end() && std::ranges::count(stops_, **stop) == 0) stops_.push_back(**stop);
  };
  add({stop_after_sample(transcriber, answer), end_of_answer_, eos_});
  add({stop_after_sample(transcriber, call), end_of_call_});
}

// Some templates ignore add_generation_prompt, although their answers have a header.
void LossMask::learn_header(const Transcriber& transcriber) {
  const Chat chat = sample_chat(/*with_tool=*/false);
  try {
    const Transcript transcript(transcriber, chat);
    const Skeleton skeleton(transcript, transcript.text());
    if (skeleton.stretches.size() != 2) return;
    const string_view written = jinja::strip(skeleton.seam_before(1), jinja::Sides::right);
    usual_header_ = tail_of(transcript, 1, /*generation_prompt=*/true).value_or("");
    has_generation_prompt_ =
        usual_header_.starts_with(written) || usual_header_ != tail_of(transcript, 1, /*generation_prompt=*/false);
    if (!has_generation_prompt_) usual_header_ = written.ends_with(':') ? written : skeleton.seam_before(1);
    const std::vector<Tokenizer::Match> stops = stops_in(usual_header_);
    bare_header_ = usual_header_.substr(stops.empty() || stops.front().begin > 0 ? 0 : stops.front().end);
    if (jinja::is_blank(bare_header_)) bare_header_.clear();
  } catch (const DataError&) {
    return;  // the template needs more than a sample has, which the user's chats may well have
  }
}

std::optional<int32_t> LossMask::stop_after_sample(const Transcriber& transcriber, const Chat& chat) const {
  try {
    const Transcript transcript(transcriber, chat);
    const Skeleton skeleton(transcript, transcript.text());
    const auto answer = std::ranges::find(skeleton.stretches, size_t{1}, &Stretch::message);
    if (answer == skeleton.stretches.end()) return std::nullopt;
    return ending(transcript, *answer, skeleton.seam_before(answer - skeleton.stretches.begin() + 1)).stop;
  } catch (const DataError&) {
    return std::nullopt;
  }
}

std::vector<Tokenizer::Match> LossMask::stops_in(string_view seam) const {
  std::vector<Tokenizer::Match> tokens = tokenizer_.find_added_tokens(seam);
  std::erase_if(tokens,
                [&](const auto& token) { return !token.special && token.id != eos_ && !any_added_token_stops_; });
  return tokens;
}

size_t LossMask::header_bytes(const Transcript& transcript, size_t answer, string_view seam) const {
  if (seam == usual_header_) return seam.size();
  const std::string prompt = has_generation_prompt_
                                 ? tail_of(transcript, answer, /*generation_prompt=*/true).value_or(usual_header_)
                                 : usual_header_;
  return std::max(common_start(seam, prompt), end_of_common_run(seam, prompt));
}

LossMask::Ending LossMask::ending(const Transcript& transcript, const Stretch& answer, string_view seam) const {
  const auto at = [](const Tokenizer::Match& token) { return Ending{token.end, token.id}; };
  const std::vector<Tokenizer::Match> stops = stops_in(seam);
  if (const auto usual = std::ranges::find(stops, end_of_answer_, &Tokenizer::Match::id); usual != stops.end())
    return at(*usual);

  // Llama 3's first template opens another answer whether it is asked to or not.
  std::string tail = tail_after(transcript, answer);
  if (tail.ends_with(bare_header_)) tail.resize(tail.size() - bare_header_.size());
  const size_t own = common_start(seam, tail);
  const auto next = std::ranges::find_if(stops, [&](const Tokenizer::Match& token) { return token.end > own; });
  if (closes_turns_ && next != stops.begin()) return at(next[-1]);
  if (next != stops.end() && jinja::is_blank(seam.substr(0, next->begin).substr(std::min(own, next->begin))))
    return at(*next);
  return {own};
}

LossMask::Answers LossMask::find(const Transcript& transcript) const {
  const std::vector<Message>& messages = transcript.chat().messages;
  const Skeleton skeleton(transcript, transcript.text());
  // A long chat has only a few different seams, and each takes a rendering.
  std::map<string_view, size_t> headers;
  std::map<string_view, Ending> endings;
  std::vector<bool> begun(messages.size());
  Answers answers;
  for (size_t i = 0; i < skeleton.stretches.size(); ++i) {
    auto [answer, begin, end, last_part] = skeleton.stretches[i];
    if (!messages[answer].is_answer() || messages[answer].masked || (begun[answer] && begin == end)) continue;

    // Gemma 4 puts a tool's result within the answer, which then goes on without a header.
    if (const string_view seam = skeleton.seam_before(i); !begun[answer]) {
      if (!headers.contains(seam)) headers[seam] = header_bytes(transcript, answer, seam);
      begin -= seam.size() - headers[seam];
    }
    begun[answer] = true;
    if (!answers.bytes.empty()) begin = std::max<size_t>(begin, answers.bytes.back().end);

    const string_view seam = skeleton.seam_before(i + 1);
    if (!endings.contains(seam)) endings[seam] = ending(transcript, skeleton.stretches[i], seam);
    end += endings[seam].bytes;
    if (!endings[seam].stop && i + 1 == skeleton.stretches.size()) {
      const bool ends_call = end_of_call_ && !messages[answer].calls.empty();
      answers.missing_stop = ends_call ? end_of_call_ : end_of_answer_ ? end_of_answer_ : eos_;
      require<ConfigError>(answers.missing_stop.has_value(),
                           "neither the chat template nor {} has a token that ends an answer; set data.eos_token",
                           tokenizer_.path().string());
      end = skeleton.text.size();
    }
    answers.bytes.push_back({static_cast<int64_t>(begin), static_cast<int64_t>(end)});
  }
  return answers;
}

}  // namespace braid
