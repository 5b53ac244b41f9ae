#include <set>

#include "tests/data/tokenizer/fixture.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

TEST(Loading, KnowsTheVocabularyAndThePrefix) {
  const Tokenizer tokenizer = load_variant("llama2");
  EXPECT_EQ(tokenizer.vocab(), 800);
  EXPECT_EQ(tokenizer.id_of("<0x00>"), 9);
  EXPECT_EQ(tokenizer.id_of("no such token"), std::nullopt);
  EXPECT_EQ(tokenizer.prefix_ids(), Ids{1});
  EXPECT_EQ(load_variant("gpt2").prefix_ids(), Ids{});
}

TEST(Loading, AddedTokensExtendTheVocabulary) {
  const Tokenizer tokenizer = load_variant("llama2", R"({"added_tokens": [{"id": 800, "content": "<new>"}]})");
  EXPECT_EQ(tokenizer.vocab(), 801);
  EXPECT_EQ(ids_of(tokenizer, "<new>"), Ids{800});
}

TEST(Loading, TheFilesBesideItAddTokensAsInTransformers) {
  const auto ids_with = [](const std::string& file, const std::string& content, std::string_view text) {
    const TemporaryFolder folder;
    folder.write(file, content);
    return ids_of(load_variant("llama2", R"({"added_tokens": [{"id": 800, "content": "<old>"}]})", folder), text);
  };
  const std::string config = "tokenizer_config.json";
  const std::string decoder = R"({"added_tokens_decoder": {"802": {"content": "<b>", "special": true},
      "801": {"content": "<a>", "special": true, "rstrip": true}, "800": {"content": "<old>", "lstrip": true, "special": true}}})";
  EXPECT_EQ(ids_with(config, decoder, "<a> <b> <old>"), (Ids{801, 802, 800}));
  EXPECT_EQ(ids_with(config, R"({"additional_special_tokens": ["<a>"], "pad_token": "<b>"})", "<a><b>"),
            (Ids{802, 801}));
  EXPECT_EQ(ids_with("added_tokens.json", R"({"<a>": 801})", "<a>"), Ids{801});
  EXPECT_TRUE(
      throws<DataError>([&] { ids_with(config, R"({"added_tokens_decoder": {"900": {"content": "<a>"}}})", ""); },
                        {"added_tokens_decoder.900", "give <a> the id 801"}));
}

TEST(Loading, AFileBesideItThatIsUnreadableOrBloatedIsRefused) {
  const TemporaryFolder folder;
  const auto load = [&] { load_variant("gpt2", "{}", folder); };
  std::filesystem::create_symlink("gone", folder / "tokenizer_config.json");
  EXPECT_TRUE(throws<DataError>(load, {"tokenizer_config.json: cannot open"}));
  std::string lists;
  for (int i = 0; i < 1'000'000; ++i) lists += "[],";
  folder.write("gone", R"({"other": [)" + lists + "[]]}");
  EXPECT_TRUE(throws<DataError>(load, {"tokenizer_config.json", "values are too many"}));
}

TEST(Loading, ThePrefixMayComeFromASequence) {
  const Tokenizer tokenizer = load_variant("llama3", R"({"post_processor": {"type": "Sequence", "processors": [
      {"type": "ByteLevel"},
      {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [6, 4]}, "b": {"ids": [2]}},
       "single": [{"SpecialToken": {"id": "a"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "b"}}]}]}})");
  EXPECT_EQ(tokenizer.prefix_ids(), (Ids{6, 4}));
}

TEST(Loading, TheFilesBesideItGiveTheEndOfTextTheTemplateAndTheFingerprint) {
  const TemporaryFolder folder;
  std::set<std::string> fingerprints{load_variant("llama3").fingerprint()};
  const auto load = [&] {
    Tokenizer tokenizer = load_variant("gpt2", "{}", folder);
    EXPECT_TRUE(fingerprints.insert(tokenizer.fingerprint()).second);
    return tokenizer;
  };
  EXPECT_EQ(load().eos_id(), 2);  // </s>
  EXPECT_TRUE(fingerprints.contains(load_variant("gpt2").fingerprint())) << "the path does not matter";
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<|eot_id|>"}})");
  EXPECT_EQ(load().eos_id(), 3);
  folder.write("tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
  EXPECT_EQ(load().eos_id(), 5);
  folder.write("tokenizer_config.json",
               R"({"chat_template": [{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]})");
  EXPECT_EQ(load().chat_templates().at("default").text, "b");
  folder.write("chat_template.jinja", "c");
  EXPECT_EQ(load().chat_templates().at("default").text, "c");
  folder.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  EXPECT_TRUE(throws<DataError>(load, {"tokenizer_config.json: eos_token is \"<end>\"", "no such token"}));
}

TEST(Loading, WhatIsDamagedOrUnsupportedIsRefusedByName) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"model": null})", "model is missing"},
      {R"({"model": {"type": "Unigram"}, "normalizer": {"type": "Precompiled"}})", R"(model.type is "Unigram")"},
      {R"({"model": {"type": null, "merges": null}})", "only BPE"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"unk_token": "<none>"}})", "unk_token"},
      {R"({"model": {"vocab": {"new": 2000000000}}})", "must be at most"},
      {R"({"model": {"vocab": {"zzz": 5}}})", "another token has that id"},
      {R"({"model": {"merges": ["ab"]}})", "must be two tokens"},
      {R"({"model": {"merges": [["z", "q"]]}})", R"("zq" is not in the vocabulary)"},
      {R"({"added_tokens": [{"id": 900, "content": "<new>"}]})", "added_tokens[0].id is 900"},
      {R"({"normalizer": {"type": "BertNormalizer"}})", "BertNormalizer"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Doubled"}})", "Doubled"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}})", "cannot compile"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "[a[b]]"}}})", "nest"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel", "add_prefix_space": false},
                                                                   {"type": "Digits"}]}})",
       "no step may follow ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first",
                             "add_prefix_space": true},
           "normalizer": {"type": "Strip", "strip_left": true, "strip_right": false}})",
       "prepend_scheme first"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"}};
  for (const auto& [patch, message] : cases) {
    const std::string json = tokenizer_json("gpt2", patch);
    const auto load = [&] { Tokenizer::load(TemporaryFolder().write("tokenizer.json", json)); };
    EXPECT_TRUE(throws<DataError>(load, {"tokenizer.json: ", message})) << patch;
  }
}

TEST(Loading, OtherFilesAreRefusedWithTheRemedy) {
  const TemporaryFolder folder;
  const auto loading = [&](const std::string& name, const std::string& content) {
    return [file = folder.write(name, content)] { Tokenizer::load(file); };
  };
  EXPECT_TRUE(throws<DataError>([&] { Tokenizer::load(folder / "absent.json"); }, {"absent.json"}));
  EXPECT_TRUE(throws<DataError>(loading("a.json", tokenizer_json("gpt2").substr(0, 999)), {"not valid JSON"}));
  EXPECT_TRUE(throws<DataError>(loading("b.json", "version https://git-lfs.github.com/spec/v1\n"), {"git lfs pull"}));
  EXPECT_TRUE(throws<DataError>(loading("tokenizer.model", "\n\x0e\n\x05<unk>"), {"SentencePiece", "tokenizer.json"}));
}

}  // namespace
}  // namespace braid::test
