// An address or a listing is refused, or else it reads back as it was written and names nothing outside the cache.

#include "data/hub/client.h"
#include "tests/fuzz/harness.h"

namespace braid::fuzz {
namespace {

void require_inside(const std::string& path) {
  const std::filesystem::path joined = "/cache/" + path;
  require(joined.lexically_normal().native() == joined.native() && path.find('\0') == path.npos,
          "{} may lead out of the cache", path);
}

void try_as_address(std::string_view input) {
  HubAddress address;
  try {
    address = HubAddress::parse(input);
  } catch (const ConfigError&) {
    return;
  }
  require(HubAddress::parse(address.text()) == address, "{} does not read back", address.text());
  for (const std::string& part : {address.repository, address.revision, address.commit, address.path})
    require_inside(part);
  hub::find_matches({{".hidden", {}}, {"README.md", {}}, {"data/a/b/train-0.parquet", {}}}, address.path);
}

template <class Parse>
void try_as_listing(const Parse& parse) {
  hub::Listing listing;
  try {
    parse(listing);
  } catch (const DataError&) {
    return;
  }
  require(hub::parse_cached_listing(hub::format_cached_listing(listing), "cached") == listing, "it does not read back");
  for (const auto& [path, file] : listing) {
    require_inside(path);
    require_inside(file.etag());
  }
  hub::find_matches(listing, "**/*.parquet");
}

}  // namespace

void run(std::string_view input) {
  try_as_address(input);
  try_as_listing([&](hub::Listing& listing) { hub::add_page(listing, input, "page"); });
  try_as_listing([&](hub::Listing& listing) { listing = hub::parse_cached_listing(input, "cached"); });
  hub::next_link(input);
}

}  // namespace braid::fuzz
