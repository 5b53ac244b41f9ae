#include "data/jinja/literal.h"
#include "data/jinja/template.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

using jinja::Text;
using jinja::Value;

Text render(const std::string& source, jinja::Dict variables = {}) {
  using namespace std::chrono;
  return jinja::Template(source, "t").render({std::move(variables), 2026y / July / 4});
}

testing::AssertionResult refused(const std::string& source, std::initializer_list<std::string_view> parts) {
  return throws<Error>([&] { render(source); }, parts);
}

std::string repeated(std::string_view text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST(Jinja, GivesWhatJinjaGivesInTransformers) {
  const Value fixture = jinja::parse_json(read_file(source_path("tests/fixtures/jinja/cases.json")));
  ASSERT_GT(fixture["cases"].list().size(), 80);
  for (const Value& each : fixture["cases"].list()) {
    const std::string& source = each.list()[0].bytes();
    std::string output = "an error";
    try {
      output = render(source, fixture["variables"].dict()).bytes();
    } catch (const DataError& error) {
      EXPECT_FALSE(each.list()[1].is_set()) << error.what();
    }
    EXPECT_EQ(output, each.list()[1].is_set() ? each.list()[1].bytes() : "an error") << source;
  }
}

TEST(Jinja, TheDateIsTheOneItIsGiven) {
  EXPECT_EQ(render("{{ strftime_now('%d %b %Y, %A %H:%M') }}").bytes(), "04 Jul 2026, Saturday 00:00");
}

TEST(Jinja, OutputRemembersWhereItCameFrom) {
  const jinja::Dict variables{
      {"a", Text(" x</t>Yy ", 1)}, {"e", Text("", 2)}, {"d", jinja::parse_json(R"({"k": [1, "\n"]})").with_origin(3)}};
  const auto marked = [&](const std::string& source) {
    const Text text = render(source, variables);
    std::string shown = text.bytes();
    for (auto span = text.spans().rbegin(); span != text.spans().rend(); ++span)
      shown.insert(span->end, "»").insert(span->begin, "«" + std::to_string(span->origin));
    return shown;
  };
  EXPECT_EQ(marked("{{ ('<' + a + '>').split('</t>')[-1] | lower }}"), "«1yy »>");
  EXPECT_EQ(marked("{{ a | trim | replace('</t>', '-') }} {{ a[1] ~ 1 }}"), "«1x-Yy» «1x»1");
  EXPECT_EQ(marked("{% macro m(t) %}[{{ t | trim }}]{% endmacro %}{% set v = m(e) %}{{ v[:9] }}"), "[«2»]");
  EXPECT_EQ(marked("{{ {'d': d} | tojson }} {{ d.k[0] }} {{ d.k[0] + 1 }}"), R"({"d": «3{"k": [1, "\n"]}»} «31» 2)");
}

TEST(Jinja, WhatIsOutsideTheSubsetIsRefusedByNameAndLine) {
  for (const std::string tag : {"include", "import", "from", "extends", "block", "call", "do", "autoescape"})
    EXPECT_TRUE(refused("\n{% " + tag + " 'x' %}", {"t:2: the tag " + tag + " is not supported"}));
  EXPECT_TRUE(refused("{# \n #}\n{{ 'a' |\n wordwrap }}", {"t:4: the filter wordwrap"}));
  EXPECT_TRUE(refused("{{ 1 is escaped }}", {"t:1: the test escaped"}));
  EXPECT_TRUE(refused("{{ 'a'.zfill(3) }}", {"the method zfill()"}));
  EXPECT_TRUE(refused("{{ lipsum() }}", {"the function lipsum()"}));
  EXPECT_TRUE(refused("{{ 1 | tojson(default=2) }}", {"the argument default of tojson"}));
  EXPECT_TRUE(refused("{% for x in y recursive %}{% endfor %}", {"recursive"}));
  EXPECT_TRUE(refused("{% if x %}\n\n", {"t:2: the template ends before endif"}));
  EXPECT_TRUE(refused("\n{{ 'a }}\n\n", {"t:2: the string is never closed"}));
  EXPECT_TRUE(refused("{{ x.y }}", {"x, which is undefined"}));
  EXPECT_TRUE(refused("{{ raise_exception('No ' ~ 1) }}", {"refuses this chat: No 1"}));
}

TEST(Jinja, ATemplateSeesOnlyItsVariables) {
  EXPECT_EQ(render("{{ PATH }}{{ env }}{{ self }}{{ ''.__class__ }}{{ range.__globals__ }}{{ [].append }}").bytes(),
            "");
  EXPECT_EQ(render("{{ a }}", {{"a", "{{ 1 + 1 }}{% x"}}).bytes(), "{{ 1 + 1 }}{% x");
}

TEST(Jinja, StepsDepthAndOutputAreBounded) {
  const std::string loop = "{% set n = namespace(v=[0], s='ab') %}{% for i in range(99999) %}";
  EXPECT_TRUE(refused(loop + "{% for j in range(99999) %}{% endfor %}{% endfor %}", {"too many steps"}));
  EXPECT_TRUE(refused("{% set s = 'x' * 99999 %}" + loop + "{% set m = namespace(s=s) %}{% endfor %}", {"too m"}));
  EXPECT_TRUE(refused(loop + "{{ 'x' * 1000 }}{% endfor %}", {"writes more than"}));
  EXPECT_TRUE(refused(loop + "{% set n.s = n.s + n.s %}{% endfor %}", {"too many steps"}));
  EXPECT_TRUE(refused(loop + "{% set n.v = [n.v, n.v] %}{% endfor %}", {"grows beyond"}));
  EXPECT_TRUE(refused(loop + "{% set n.v = [n.v] %}{% endfor %}", {"nested more than"}));
  EXPECT_TRUE(refused("{{ 'x' * 10 ** 12 }}", {"repeated too often"}));
  EXPECT_TRUE(refused("{{ range(10 ** 12) }}", {"more than 100000"}));
  EXPECT_TRUE(refused("{{ 9 ** 99 ** 9 }}", {"beyond 64 bits"}));
  EXPECT_TRUE(refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"too deeply"}));
  for (const char* opening : {"(", "[", "not ", "-", "1 + ", "x|d|", "x."})
    EXPECT_TRUE(refused("{{ " + repeated(opening, 5'000) + "x }}", {"nested too deeply"})) << opening;
  EXPECT_TRUE(refused(repeated("{% if 1 %}", 50'000), {"nested too deeply"}));
  EXPECT_TRUE(refused(std::string(2 << 20, 'x'), {"longer than 1"}));
  EXPECT_EQ(render("{% set n = namespace() %}{% set n.self = n %}{{ n.self.self is defined }}").bytes(), "True");
}

}  // namespace
}  // namespace braid::test
