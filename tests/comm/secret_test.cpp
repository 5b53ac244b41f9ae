#include "comm/store/secret.h"

#include <sys/stat.h>

#include "tests/comm/home.h"
#include "tests/comm/processes.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

class JobSecret : public testing::Test {
 protected:
  void write_secret(std::string_view text, mode_t mode) const { chmod(home_.write(secret_file, text).c_str(), mode); }

  TemporaryHome home_;
  std::filesystem::path file_ = home_ / secret_file;
};

TEST_F(JobSecret, IsMadeOnFirstUseForItsOwnerAloneAndThenKept) {
  const mode_t mask = umask(0);
  const std::string value = job_secret().value;
  umask(mask);
  EXPECT_EQ(value.size(), 64);
  EXPECT_EQ(read_file(file_), value + "\n");
  EXPECT_EQ(status(file_).permissions(), std::filesystem::perms{0600});
  EXPECT_EQ(job_secret().value, value);
  const TemporaryHome another;
  EXPECT_NE(job_secret().value, value);
}

TEST_F(JobSecret, NodesThatStartAtOnceGetTheSame) {
  for (int round = 0; round < 5; ++round) {
    std::filesystem::remove(file_);
    const TemporaryFolder seen;
    std::array<int, 2> barrier{};
    ASSERT_EQ(pipe(barrier.data()), 0);
    std::list<Child> nodes;
    for (int node = 0; node < 16; ++node) {
      nodes.emplace_back([&] {
        close(barrier[1]);
        char byte = 0;
        if (read(barrier[0], &byte, 1) != 0) return 1;
        seen.write(std::to_string(node), job_secret().value + "\n");
        return 0;
      });
    }
    for (const int end : barrier) close(end);
    for (int node = 0; Child & child : nodes) {
      ASSERT_EQ(child.wait(), 0);
      EXPECT_EQ(read_file(seen / std::to_string(node++)), read_file(file_));
    }
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(home_.path()), {}), 1) << "a draft is left";
  }
}

TEST_F(JobSecret, TheVariableComesFirstAndNeedsNoHome) {
  setenv(secret_variable, "a secret of my own", 1);
  unsetenv("HOME");
  EXPECT_EQ(job_secret().value, "a secret of my own");
  setenv(secret_variable, "", 1);
  EXPECT_TRUE(throws<ConfigError>(job_secret, {"HOME", secret_variable}));
}

TEST_F(JobSecret, AHomeThatCannotKeepOneIsNamed) {
  for (const std::string home : {home_ / "missing", home_.write("a file", "")}) {
    setenv("HOME", home.c_str(), 1);
    EXPECT_TRUE(throws<ConfigError>(job_secret, {home, "Set HOME", secret_variable}));
  }
}

TEST_F(JobSecret, OneThatOthersCouldKnowIsRefused) {
  for (const mode_t mode : {0640, 0604, 0620}) {
    write_secret("a secret of my own\n", mode);
    EXPECT_TRUE(throws<ConfigError>(job_secret, {file_.string(), "open to other users", "chmod 600"}));
  }
  for (const char* text : {"", "sesame\n"}) {
    write_secret(text, 0600);
    EXPECT_TRUE(throws<ConfigError>(job_secret, {file_.string(), "fewer than 16"}));
  }
  write_secret("a secret of my own\n", 0400);
  EXPECT_EQ(job_secret().value, "a secret of my own");
  setenv(secret_variable, "sesame", 1);
  EXPECT_TRUE(throws<ConfigError>(job_secret, {secret_variable, "fewer than 16"}));
}

}  // namespace
}  // namespace braid::test
