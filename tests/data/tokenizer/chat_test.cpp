#include "data/tokenizer/chat.h"

#include "tests/data/tokenizer/fixture.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

/// ChatML in the one spelling that is recognised, with `first` before each turn.
std::string chatml_source(const std::string& first = "") {
  return "{% for message in messages %}" + first +
         "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}{% endfor %}"
         "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";
}

const std::string brief_source = chatml_source(
    "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\\nBe brief.<|im_end|>\n' }}"
    "{% endif %}");

Tokenizer with_template(const std::string& source, const std::string& variant = "llama3") {
  const TemporaryFolder folder;
  folder.write("chat_template.jinja", source);
  return load_variant(variant, "{}", folder);
}

/// The text with the answers in braces. Its ids must be those of the whole text, which Transformers encodes at once.
std::string render(const Tokenizer& tokenizer, const ChatTemplate& chat, const std::vector<Message>& messages,
                   bool generation_prompt = false) {
  const auto [ids, answer] = chat.encode(messages, generation_prompt);
  EXPECT_EQ(ids, ids_of(tokenizer, tokenizer.decode(ids, false)));
  EXPECT_EQ(answer.size(), ids.size());
  std::string text;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (answer[at] && !answer[at - 1]) text += '{';
    text += tokenizer.decode({&ids[at], 1}, false);
    if (answer[at] && (at + 1 == ids.size() || !answer[at + 1])) text += '}';
  }
  return text;
}

TEST(Chat, ChatMlMarksEachAnswerAndItsEnd) {
  const Tokenizer tokenizer = with_template(chatml_source());
  const ChatTemplate chat(tokenizer);
  EXPECT_EQ(chat.end_of_turn(), tokenizer.id_of("<|im_end|>"));
  EXPECT_EQ(render(tokenizer, chat, {{"user", " Hi "}, {"assistant", "Yes? "}, {"user", "No"}, {"assistant", ""}}),
            "<|im_start|>user\n Hi <|im_end|>\n<|im_start|>assistant\n{Yes? <|im_end|>}\n"
            "<|im_start|>user\nNo<|im_end|>\n<|im_start|>assistant\n{<|im_end|>}\n");
  EXPECT_EQ(render(tokenizer, chat, {{"user", "Hi"}}, true), "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
}

TEST(Chat, ATokenAcrossTheHeadersEndIsTheAnswers) {
  const Tokenizer tokenizer = with_template(chatml_source());
  EXPECT_EQ(render(tokenizer, ChatTemplate(tokenizer), {{"assistant", "\nYes"}}),
            "<|im_start|>assistant{\n\nYes<|im_end|>}\n");
}

TEST(Chat, TheDefaultSystemMessageYieldsToAGivenOne) {
  const Tokenizer tokenizer = with_template("\xEF\xBB\xBF" + brief_source + "\r\n");
  for (const ChatTemplate& chat : {ChatTemplate(tokenizer), ChatTemplate(tokenizer, ChatKind::chatml)}) {
    EXPECT_EQ(render(tokenizer, chat, {{"user", "Hi"}}),
              "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n");
    EXPECT_EQ(render(tokenizer, chat, {{"system", "Go"}}), "<|im_start|>system\nGo<|im_end|>\n");
  }
}

TEST(Chat, Llama3TrimsEachMessage) {
  const Tokenizer tokenizer = with_template(brief_source);
  const ChatTemplate chat(tokenizer, ChatKind::llama3);
  EXPECT_EQ(chat.end_of_turn(), tokenizer.id_of("<|eot_id|>"));
  EXPECT_EQ(render(tokenizer, chat, {{"user", " \x1c\u3000Hi\n"}, {"assistant", "\nYes. "}}),
            "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n{Yes.<|eot_id|>}");
}

TEST(Chat, APreambleStartsTheSystemMessageEvenIfThereIsNone) {
  const Tokenizer tokenizer = load_variant("llama3");
  const ChatTemplate chat(tokenizer, ChatFormat{ChatKind::llama3, "", "Date\n\n"});
  const std::string start = "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nDate\n\n";
  EXPECT_EQ(render(tokenizer, chat, {{"system", " Go"}}), start + "Go<|eot_id|>");
  EXPECT_EQ(render(tokenizer, chat, {{"user", "Hi"}}),
            start + "<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>");
}

TEST(Chat, OnlyTheLastAnswerThinks) {
  const Tokenizer tokenizer = load_variant("qwen");
  const ChatTemplate chat(tokenizer, ChatFormat{.kind = ChatKind::chatml, .thinks = true});
  const Message question{"user", "Hi"}, reasoned{"assistant", "<think>Hm\n\n</think>\nYes"};
  const std::string asked = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(render(tokenizer, chat, {question, {"assistant", "Yes"}}),
            asked + "{<think>\n\n</think>\n\nYes<|im_end|>}\n");
  EXPECT_EQ(render(tokenizer, chat, {question, reasoned, question, reasoned}),
            asked + "{Yes<|im_end|>}\n" + asked + "{<think>\nHm\n</think>\n\nYes<|im_end|>}\n");
}

TEST(Chat, AnUnknownTemplateIsRefusedUnlessAKindIsNamed) {
  EXPECT_TRUE(throws<ConfigError>([] { ChatTemplate{load_variant("gpt2")}; }, {"no chat template", "chat_template"}));
  const Tokenizer tokenizer = with_template(brief_source + "<think>");
  EXPECT_TRUE(throws<ConfigError>([&] { ChatTemplate{tokenizer}; }, {"none that Braid knows", "data.chat_template"}));
  EXPECT_EQ(render(tokenizer, ChatTemplate(tokenizer, ChatKind::chatml), {{"user", "Hi"}}),
            "<|im_start|>user\nHi<|im_end|>\n");
}

TEST(Chat, MissingTokensMessagesAndRolesAreNamed) {
  const Tokenizer bare = load_variant("gpt2", R"({"added_tokens": [], "model": {"vocab": {"<|eot_id|>": null}}})");
  EXPECT_TRUE(throws<ConfigError>([&] { ChatTemplate(bare, ChatKind::llama3); }, {"no token <|eot_id|>"}));
  const ChatTemplate chat(load_variant("gpt2"), ChatKind::chatml);
  const std::vector<Message> messages{{"user", "Hi"}, {"tool", "42"}};
  EXPECT_TRUE(throws<DataError>([&] { chat.encode(messages, false); }, {"message 2", "\"tool\""}));
  EXPECT_TRUE(throws<DataError>([&] { chat.encode({}, true); }, {"no messages"}));
}

}  // namespace
}  // namespace braid::test
