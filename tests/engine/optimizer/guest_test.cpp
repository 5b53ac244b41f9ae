// The library leaves its host program as it found it.

#include <cfenv>
#include <clocale>
#include <csignal>
#include <fstream>
#include <optional>

#include <dlfcn.h>
#include <fmt/core.h>
#include <malloc.h>
#include <omp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/engine/optimizer/optimizer_rig.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

using Facts = std::map<std::string, std::string>;

Facts process_settings() {
  Facts facts;
  for (char** entry = environ; *entry != nullptr; ++entry) facts[*entry] = "in the environment";
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    facts[fmt::format("signal {}", signal)] =
        fmt::format("{} {}", reinterpret_cast<void*>(action.sa_handler), sigismember(&blocked, signal));
  }
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    facts[fmt::format("limit {}", resource)] = std::to_string(limit.rlim_cur);
  }
  const mode_t mask = umask(0);
  umask(mask);
  const volatile float least = std::numeric_limits<float>::min();
  facts["umask"] = std::to_string(mask);
  facts["locale"] = std::setlocale(LC_ALL, nullptr) + std::locale().name();
  facts["arithmetic"] = fmt::format("{} {}", std::fegetround(), double(least / 2));
  facts["OpenMP"] = fmt::format("{} {} {}", omp_get_max_threads(), omp_get_dynamic(), omp_get_max_active_levels());
  facts["folder"] = std::filesystem::current_path();
  facts["cores"] = std::to_string(usable_cores());
  return facts;
}

struct Holdings {
  int64_t threads, descriptors, mappings, heap;
};

#ifdef __SANITIZE_ADDRESS__
// ASan replaces the heap, and maps memory of its own for freed blocks and ended threads. That has no file.
extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT(bugprone-reserved-identifier)
size_t heap_bytes() { return __sanitizer_get_current_allocated_bytes(); }
bool is_the_programs(const std::string& mapping) { return mapping.find('/') != std::string::npos; }
#else
size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}
bool is_the_programs(const std::string& /*mapping*/) { return true; }
#endif

Holdings holdings() {
  const auto entries = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  std::ifstream maps("/proc/self/maps");
  int64_t mappings = 0;
  for (std::string line; std::getline(maps, line);) mappings += is_the_programs(line) ? 1 : 0;
  return {entries("/proc/self/task"), entries("/proc/self/fd"), mappings, static_cast<int64_t>(heap_bytes())};
}

/// The first rounds fill the caches of the C library and of others. A leak shows in all the later ones, so the least
/// of a few counts, which leaves out a thread that has yet to vanish.
void expect_no_growth(const std::function<void()>& round) {
  constexpr int rounds = 4;
  const auto least_over_rounds = [&] {
    Holdings least{INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX};
    for (int i = 0; i < rounds; ++i) {
      round();
      const Holdings now = holdings();
      for (const auto kind : {&Holdings::threads, &Holdings::descriptors, &Holdings::mappings, &Holdings::heap}) {
        least.*kind = std::min(least.*kind, now.*kind);
      }
    }
    return least;
  };
  for (int i = 0; i < rounds; ++i) round();
  const Holdings before = least_over_rounds();
  const Holdings after = least_over_rounds();
  EXPECT_LE(after.threads, before.threads);
  EXPECT_LE(after.descriptors, before.descriptors);
  EXPECT_LT(after.mappings, before.mappings + rounds);
  EXPECT_LT(after.heap, before.heap + rounds * 4096);
}

Config guest_config(const World& world, const std::string& overrides = "") {
  return tiny(fmt::format("parallel.data={} parallel.zero=3 train.steps=2 {}", world.size(), overrides));
}

TEST(Guest, LinkingItTakesNoSignal) {
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    Dl_info owner{.dli_fname = ""};
    dladdr(reinterpret_cast<void*>(action.sa_handler), &owner);
    // Only a sanitizer may have one.
    const std::string_view file = owner.dli_fname;
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || file.find("libuc") == file.npos)
        << "signal " << signal << " goes to " << file;
  }
}

TEST(Guest, TheProgramsOwnHandlersWork) {
  on_ranks(2, [](World& world) {
    static volatile std::sig_atomic_t heard = 0;
    for (const int signal : {SIGHUP, SIGFPE}) std::signal(signal, [](int number) { heard = number; });
    const Engine engine(guest_config(world), world);
    for (const int signal : {SIGHUP, SIGFPE}) {
      raise(signal);
      EXPECT_EQ(heard, signal);
    }
  });
}

TEST(Guest, TrainingChangesNoSettingAndPrintsNothing) {
  const TemporaryFolder folder;
  on_ranks(2, [&](World& world) {
    omp_set_num_threads(3);
    const Facts before = process_settings();
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    Facts during;
    {
      Config config = guest_config(world, "train.threads=2 checkpoint.every=1");
      config.output = folder / "run";
      Engine(config, world, {.on_step = [&](const StepMetrics&) { during = process_settings(); }}).train();
      EXPECT_THROW(Engine(guest_config(world, "checkpoint.from=" + folder.path().string()), world), ConfigError);
      Grid grid(world);
      OptimizerRig(grid, {}).step();
    }
    const std::string output = testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr();
    EXPECT_EQ(output, "");
    EXPECT_EQ(during, before);
    EXPECT_EQ(process_settings(), before);
  });
}

class GuestOnRanks : public testing::TestWithParam<int> {};

TEST_P(GuestOnRanks, EnginesAndOptimizersComeAndGoWithoutGrowth) {
  on_ranks(GetParam(), [](World& world) {
    const Config config = guest_config(world, "parallel.offload=host");
    expect_no_growth([&] {
      Engine(config, world).step();
      Grid grid(world, {.threads = 1});
      OptimizerRig(grid, {.zero = 2}).step();
    });
  });
}

TEST_P(GuestOnRanks, RefusedConfigurationsLeaveNothingBehind) {
  const TemporaryFolder empty;
  on_ranks(GetParam(), [&](World& world) {
    // One is refused before the ranks have connected, and one after.
    const Config early = guest_config(world, "parallel.tensor=7");
    const Config late = guest_config(world, "checkpoint.from=" + empty.path().string());
    const auto descriptors_after_refusals = [&] {
      EXPECT_THROW(Engine(early, world), ConfigError);
      EXPECT_TRUE(throws<ConfigError>([&] { Engine(late, world); }, {"has no checkpoint"}));
      return holdings().descriptors;
    };
    expect_no_growth([&] {
      // A refused engine's UCX worker lasts until the next transport, refused or not. Its size on the heap varies, so
      // its descriptors show that none pile up, and the round ends without one.
      const int64_t first = descriptors_after_refusals();
      EXPECT_LE(descriptors_after_refusals(), first);
      EXPECT_FALSE(Engine(guest_config(world), world).step().skipped);
    });
  });
}

TEST_P(GuestOnRanks, TwoEnginesLiveAtOnce) {
  on_ranks(GetParam(), [](World& world) {
    const std::array configs{guest_config(world), guest_config(world, "train.seed=1 parallel.zero=1")};
    std::vector<double> alone;
    for (const Config& config : configs) {
      Engine engine(config, world);
      for (int step = 0; step < 2; ++step) alone.push_back(engine.step().loss);
    }
    std::optional<Engine> first(std::in_place, configs[0], world);
    Engine second(configs[1], world);
    EXPECT_EQ(first->step().loss, alone[0]);
    EXPECT_EQ(second.step().loss, alone[2]);
    EXPECT_EQ(first->step().loss, alone[1]);
    first.reset();
    EXPECT_EQ(second.step().loss, alone[3]);
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, GuestOnRanks, testing::Values(1, 2));

}  // namespace
}  // namespace braid::test
