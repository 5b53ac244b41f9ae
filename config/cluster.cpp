#include <braid/config/cluster.h>

#include <map>

#include "config/keys.h"
#include "config/source_text.h"
#include "config/spelling.h"
#include "core/check.h"

namespace braid {
namespace {

constexpr settings::Interval any_figure{.below = 1e9};
constexpr settings::Interval positive_figure{.with_zero = false, .below = 1e9};

/// A positive number without a default, whose member is zero until it is set.
settings::Field figure(double& member) {
  const settings::Field field = settings::real(member, positive_figure);
  return {field.read, [&member, write = field.write] { return member == 0 ? settings::Value{} : write(); }};
}

settings::Field share(double& member, bool with_zero = false) {
  const auto read = [=](const settings::Value& value) {
    const double number = settings::read_real(value, {.with_zero = with_zero});
    require<ConfigError>(number <= 1, "must be at most 1, not {}; write 75% as 0.75", value.text);
    return number;
  };
  return settings::scalar(member, read, &settings::format_real);
}

/// Which keys are required depends on what the others say.
std::vector<settings::Key> cluster_keys(Cluster& cluster) {
  using namespace settings;
  auto& [name, nodes, device, node, network, efficiency, allowance] = cluster;
  const auto when = [](bool needed, std::string_view meaning) { return needed ? meaning : ""; };
  const Field devices = whole(node.devices, 1, 1 << 16);
  return {
      {"name", text(name)},
      {"nodes", whole(nodes, 1, 1 << 20)},

      {"device.kind", choice<DeviceKind>(device.kind, {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}})},
      {"device.memory_gib", figure(device.memory_gib), when(device.kind == DeviceKind::cuda, "one GPU's memory")},
      {"device.bf16_tflops", figure(device.bf16_tflops), "the peak rate of dense products in bf16"},
      {"device.fp32_tflops", figure(device.fp32_tflops), "the peak rate of products in fp32"},
      {"device.memory_gb_per_s", figure(device.memory_gb_per_s), "the bandwidth of a device's memory"},
      {"device.launch_us", real(device.launch_us, any_figure)},
      {"device.price_per_hour", real(device.price_per_hour, any_figure)},

      {"node.devices",
       {devices.read, [&count = node.devices, write = devices.write] { return count == 0 ? Value{} : write(); }},
       "the GPUs or cores of one machine"},
      {"node.memory_gib", figure(node.memory_gib), "the host's memory"},
      {"node.link_gb_per_s", figure(node.link_gb_per_s), "what a device can send to others in its machine"},
      {"node.link_latency_us", real(node.link_latency_us, any_figure)},
      {"node.host_gb_per_s", real(node.host_gb_per_s, positive_figure)},
      {"node.disk_gb_per_s", real(node.disk_gb_per_s, positive_figure)},

      {"network.gb_per_s", figure(network.gb_per_s),
       when(nodes != 1, "what a device can send to other machines, or set nodes: 1")},
      {"network.latency_us", real(network.latency_us, any_figure)},

      {"efficiency.products", share(efficiency.products)},
      {"efficiency.attention", share(efficiency.attention)},
      {"efficiency.memory", share(efficiency.memory)},
      {"efficiency.links", share(efficiency.links)},
      {"efficiency.overlap", share(efficiency.overlap, /*with_zero=*/true)},
      {"efficiency.threads", share(efficiency.threads, /*with_zero=*/true)},

      {"allowance.context_mib", real(allowance.context_mib, any_figure)},
      {"allowance.communicator_mib", real(allowance.communicator_mib, any_figure)},
      {"allowance.peer_mib", real(allowance.peer_mib, any_figure)},
      {"allowance.narrow_communicator_mib", real(allowance.narrow_communicator_mib, any_figure)},
      {"allowance.narrow_peer_mib", real(allowance.narrow_peer_mib, any_figure)},
      {"allowance.process_mib", real(allowance.process_mib, any_figure)},
      {"allowance.margin", share(allowance.margin, /*with_zero=*/true)},
  };
}

class ClusterReader {
 public:
  ClusterReader(Cluster& cluster, settings::Origin origin) : keys_(cluster_keys(cluster)), origin_(std::move(origin)) {
    for (const settings::Key& key : keys_) names_.push_back(key.name);
  }

  void read_section(const std::string& prefix, const settings::Value& section) {
    for (const auto& [key, line, value] : section.items) {
      if (!prefix.empty() || !key.starts_with("x-")) read(prefix + key, *value, origin_.at(line));
    }
  }

 private:
  void read(const std::string& name, const settings::Value& value, const std::string& where) {
    if (const auto key = std::ranges::find(keys_, name, &settings::Key::name); key != keys_.end()) {
      const auto [first, is_new] = seen_.emplace(name, where);
      require<ConfigError>(is_new, "{}: {} is repeated (first at {}); keep only one", where, name, first->second);
      try {
        return key->field.read(value, {});
      } catch (const ConfigError& error) {
        fail<ConfigError>("{}: {} {}", where, name, error.what());
      }
    }
    const auto member = std::ranges::find_if(names_, [&](auto key) { return key.starts_with(name + "."); });
    if (member == names_.end()) {
      fail<ConfigError>("{}: unknown key {} for a cluster; {}", where, settings::excerpt(name),
                        settings::advise_on_key(name, names_));
    }
    require<ConfigError>(value.kind == settings::Value::Kind::map || value.kind == settings::Value::Kind::null,
                         "{}: {} is a section; give it keys such as {}, as indented \"key: value\" lines", where, name,
                         *member);
    read_section(name + ".", value);
  }

  std::vector<settings::Key> keys_;
  std::vector<std::string_view> names_;
  settings::Origin origin_;
  std::map<std::string, std::string> seen_;
};

}  // namespace

Cluster load_cluster(const std::filesystem::path& file) {
  const settings::Origin origin{file.string()};
  const settings::Value document = settings::parse_yaml(settings::read_source_text(file), origin);
  require<ConfigError>(document.kind == settings::Value::Kind::map,
                       "{}: expected sections such as device: and node:, each with its keys indented below it",
                       origin.at(1));
  Cluster cluster{.name = file.stem().string()};
  ClusterReader(cluster, origin).read_section("", document);
  validate(cluster, origin.name);
  return cluster;
}

void validate(const Cluster& cluster, const std::string& origin) {
  Cluster copy = cluster;
  settings::check_keys(cluster_keys(copy), [&](std::string_view key) { return fmt::format("{}: {}", origin, key); });
}

std::string to_yaml(const Cluster& cluster) {
  Cluster copy = cluster;
  return settings::emit_keys(cluster_keys(copy));
}

}  // namespace braid
