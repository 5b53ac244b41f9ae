// What the UCX transport promises beyond the communicator suite.

#include <set>
#include <sstream>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "comm/ucx/worker.h"
#include "tests/comm/processes.h"
#include "tests/comm/rig.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

BackEnd ucx() { return back_ends().front(); }

// Makes a system call fail in all of this process's threads, as a container's profile does.
void deny(uint32_t call) {
  std::array<sock_filter, 4> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program), 0);
}

void expect_large_transfers_work(World& world, Rig& rig) {
  const Tensor data = rig.upload(DType::i32, std::vector<int32_t>(1 << 20, world.rank() + 1));
  rig.everyone().broadcast(rig.stream(), data, 1);
  EXPECT_EQ(rig.download<int32_t>(data), std::vector<int32_t>(1 << 20, 2));
}

// The numeric addresses on which this process accepts TCP connections.
std::multiset<std::string> listening_addresses() {
  std::multiset<std::string> addresses;
  for (int number = 0; number < 1024; ++number) {
    const auto option = [&](int name) {
      int value = 0;
      socklen_t length = sizeof value;
      getsockopt(number, SOL_SOCKET, name, &value, &length);
      return value;
    };
    if (option(SO_ACCEPTCONN) == 0 || option(SO_DOMAIN) == AF_UNIX) continue;
    addresses.insert(local_address(Descriptor(dup(number), "copy a descriptor")));
  }
  return addresses;
}

TEST(Ucx, OnOneMachineListensOnLoopbackOnly) {
  for (const std::string transports : {"", "tcp,self", "all"}) {
    on_ranks(2, [&](World& world) {
      unsetenv("UCX_NET_DEVICES");
      transports.empty() ? unsetenv("UCX_TLS") : setenv("UCX_TLS", transports.c_str(), 1);
      const size_t inherited = listening_addresses().size();
      const Rig rig(ucx(), world);
      const std::multiset<std::string> addresses = listening_addresses();
      EXPECT_EQ(addresses.size() == inherited, transports.empty()) << transports;
      for (const std::string& address : addresses) EXPECT_EQ(address, "127.0.0.1") << transports;
    });
  }
}

// The modes of the System V segments that this process has created.
std::multiset<int> own_segments() {
  std::multiset<int> modes;
  std::istringstream table(read_file("/proc/sysvipc/shm"));
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    int mode = 0;
    pid_t creator = 0;
    std::istringstream(line) >> skipped >> skipped >> std::oct >> mode >> skipped >> std::dec >> creator;
    if (creator == getpid()) modes.insert(mode & 0777);
  }
  return modes;
}

TEST(Ucx, OnlyTheOwnerCanAttachItsSegmentsEvenThoseAddedLater) {
  on_ranks(2, [](World& world) {
    unsetenv("UCX_TLS");
    braid::ucx::Worker worker(braid::ucx::choose_settings(world));
    worker.set_peers(world.all_gather(worker.address()));
    const size_t at_first = own_segments().size();

    // Messages that nobody expects stay in the segments, until UCX needs more.
    const std::vector<std::byte> bytes(4096);
    const auto finish = [&](braid::ucx::Worker::Request request) {
      while (!worker.test(request)) worker.progress();
    };
    for (int message = 0; message < 2000; ++message) finish(worker.send(1 - world.rank(), 0, bytes));
    finish(worker.send(1 - world.rank(), 1, bytes));
    std::vector<std::byte> received(bytes.size());
    finish(worker.receive(1, received));

    const std::multiset<int> modes = own_segments();
    EXPECT_GT(modes.size(), at_first);
    EXPECT_EQ(modes.count(0600), modes.size());
    for (int message = 0; message < 2000; ++message) finish(worker.receive(0, received));
    world.barrier();
  });
}

TEST(Ucx, HandledSignalsDisturbNoThread) {
  for (const BackEnd& back_end : back_ends()) {
    on_ranks(2, [&](World& world) {
      const struct sigaction interrupt{{[](int) {}}};  // without SA_RESTART
      sigaction(SIGUSR1, &interrupt, nullptr);
      const std::jthread storm([](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(Seconds(1e-3))) {
          for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            tgkill(getpid(), std::stoi(task.path().filename()), SIGUSR1);
          }
        }
      });
      Rig rig(back_end, world);
      for (int round = 0; round < 5; ++round) {
        expect_large_transfers_work(world, rig);
        world.barrier();
      }
    });
  }
}

TEST(Ucx, NeedsNeitherCrossMemoryAttachNorFilesInSharedMemory) {
  on_ranks(2, [](World& world) {
    unsetenv("UCX_TLS");
    Rig rig(ucx(), world);
    // Only now, as UCX's own probe at the start can pass where the transfers then fail.
    deny(SYS_process_vm_readv);
    deny(SYS_process_vm_writev);
    expect_large_transfers_work(world, rig);
    EXPECT_EQ(read_file("/proc/self/maps").find("/dev/shm"), std::string::npos);
    EXPECT_TRUE(contains(rig.transport().description(), {"UCX 1.", "(sysv, self)"}));
  });
}

TEST(Ucx, AllFallBackToPosixIfOneRankHasNoSystemVMemory) {
  on_ranks(2, [](World& world) {
    unsetenv("UCX_TLS");
    if (world.rank() == 1) deny(SYS_shmget);
    Rig rig(ucx(), world);
    expect_large_transfers_work(world, rig);
    EXPECT_TRUE(contains(rig.transport().description(), {"(posix, self)"}));
  });
}

TEST(Ucx, TheUsersTransportsAreUsedOrRefusedByName) {
  on_ranks(1, [](World& world) {
    setenv("UCX_TLS", "carrier_pigeon", 1);
    EXPECT_TRUE(throws<CommError>([&] { Rig(ucx(), world); }, {"carrier_pigeon", "UCX_TLS"}));
  });
}

TEST(Ucx, SumsRunInTheOrderOfTheMembersAndBFloat16RoundsOnce) {
  on_ranks(3, [](World& world) {
    Rig rig(ucx(), world);
    const auto sum = [&]<class T>(DType dtype, int64_t count, std::array<T, 3> terms) {
      const Tensor data = rig.upload(dtype, std::vector<T>(count, terms[world.rank()]));
      rig.everyone().all_reduce(rig.stream(), data);
      std::vector<float> values;
      for (const T value : rig.download<T>(data)) values.push_back(static_cast<float>(value));
      return values;
    };
    for (const int64_t count : {5, 50'001}) {
      // Any other first pair loses the 1. Rounding each bf16 addition gives 256, and truncating 259 gives 258.
      EXPECT_EQ(sum(DType::f32, count, std::array{1e9f, -1e9f, 1.0f}), std::vector(count, 1.0f));
      const BFloat16 large(256), one(1), two(2);
      EXPECT_EQ(sum(DType::bf16, count, std::array{large, one, one}), std::vector(count, 258.0f));
      EXPECT_EQ(sum(DType::bf16, count, std::array{large, one, two}), std::vector(count, 260.0f));
    }
  });
}

TEST(Ucx, LargeCollectivesSendNoMoreThanARing) {
  on_ranks(4, [](World& world) {
    Rig rig(ucx(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(400'000));
    rig.everyone().all_reduce(rig.stream(), data);
    rig.stream().synchronize();
    EXPECT_EQ(rig.transport().bytes_sent(), 2 * data.bytes() * 3 / 4);
    rig.everyone().broadcast(rig.stream(), data, 0);
    rig.stream().synchronize();
    EXPECT_LE(rig.transport().bytes_sent(), 2 * data.bytes() * 3 / 4 + data.bytes());
  });
}

TEST(Ucx, SleepsWhileItWaitsForAPeer) {
  on_ranks(2, [](World& world) {
    Rig rig(ucx(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(300'000));
    const Seconds delay{0.4};
    if (world.rank() == 1) std::this_thread::sleep_for(delay);
    const std::clock_t start = std::clock();
    rig.everyone().all_reduce(rig.stream(), data);
    rig.stream().synchronize();
    EXPECT_LT(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, delay.count() / 10);
  });
}

TEST(Ucx, PrintsNothingWhenAPeerDies) {
  const TemporaryFolder folder;
  const std::string output = folder.write("output", "");
  on_unsupervised_ranks(3, 2, [&](World& world) {
    for (FILE* stream : {stdout, stderr}) ASSERT_NE(std::freopen(output.c_str(), "a", stream), nullptr);
    Rig rig(ucx(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(300'000));
    world.barrier();
    if (world.rank() == 2) raise(SIGKILL);
    ASSERT_TRUE(eventually([&] { return world.has_left(2); }));
    rig.everyone().all_reduce(rig.stream(), data);
    EXPECT_TRUE(throws<CommError>([&] { rig.stream().synchronize(); }, {"rank 2"}));
  });
  EXPECT_EQ(read_file(output), "");
}

TEST(Ucx, ATimeoutNamesThePeerAndTheCall) {
  on_ranks(2, [](World& world) {
    Rig rig(ucx(), world);
    if (world.rank() == 1) {
      EXPECT_TRUE(eventually([&] { return world.fault().has_value(); }));
      return;
    }
    world.set_timeout(Seconds(0.2));
    rig.everyone().barrier(rig.stream());
    EXPECT_TRUE(throws<CommError>([&] { rig.stream().synchronize(); },
                                  {"rank 0 waited 0.2 s for rank 1 in barrier in group 'everyone'"}));
  });
}

}  // namespace
}  // namespace braid::test
