#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support/inspection.h"

#define ZERO "0000000000000000000000000000000000000000"
#define ID "1234567890abcdef1234567890ABCDEF12345678"
#define ZERO_256 ZERO "000000000000000000000000"
#define ID_256 ID "1234567890abcdef12345678"
#define CREATE ZERO " " ID " "
#define ROUTE "/o/r.git/git-receive-pack"
#define TYPE "Content-Type: application/x-git-receive-pack-request"
#define UNREADABLE "push:? delete:?"
#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1 << 20)

/* Each line of the script is a packet, in which `|` is a NUL. One that starts with `=` is raw. */
static struct sample push_of(struct buffer *body, const char *script)
{
    for (struct slice rest = slice_of(script); rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        if (line.data[0] == '=')
            buffer_append(body, slice_drop(line, 1));
        else
            buffer_printf(body, "%04zx%.*s\n", line.length + 5, SLICE_ARGS(line));
    }
    for (size_t i = 0; i < buffer_length(body); i++) {
        if (buffer_bytes(body)[i] == '|')
            buffer_bytes(body)[i] = '\0';
    }
    return (struct sample){
        .url = ROUTE, .headers = TYPE, .body = buffer_string(body), .length = buffer_length(body)};
}

static void expect(const char *script, const char *actions)
{
    TEXT(body);
    sample_expect(push_of(&body, script), actions);
}

static void every_command_is_an_action(void **state)
{
    (void)state;
    expect(CREATE "refs/heads/agent/x| report-status\n" ID " " ID " refs/heads/main\n" ID " " ZERO
                  " refs/heads/old\n" CREATE "refs/tags/v1\n=0000PACK0032" CREATE "refs/heads/no",
           "push:agent/x push:main delete:old push:refs/tags/v1");
    expect(ZERO " " ZERO " refs/heads/main\n=0000", "delete:main");
    expect(ZERO_256 " " ID_256 " refs/heads/a|object-format=sha256\n" ID_256 " " ZERO_256
                    " refs/heads/b\n=0000",
           "push:a delete:b");
    expect("shallow " ID "\n" CREATE "refs/heads/a\nshallow " ID_256 "|quiet\n" CREATE
           "refs/heads/b|atomic\n=0000",
           "push:a push:b");
    expect(CREATE "refs/heads/PACK\n" CREATE "refs/heads/main\n=0000", "push:PACK push:main");
    expect(CREATE "refs/heads/agent/../main\n=0000", "push:?");
    expect(CREATE "HEAD\n=0000", "push:?");
}

static void a_probe_does_nothing(void **state)
{
    (void)state;
    expect("=0000", "");
    expect("", "");
    expect("=0000\n" CREATE "refs/heads/main\n=0000", UNREADABLE);
}

static void what_servers_may_read_apart_is_unreadable(void **state)
{
    (void)state;
    static const char *const scripts[] = {
        "push-cert|report-status\ncertificate version 0.1\n" CREATE "refs/heads/a\n=0000",
        "=0001",
        "=0002",
        "=0004",
        "=fff1",
        "=+05a",
        "=00",
        "=0064" CREATE,
        "=PACK",
        ZERO " " ID_256 " refs/heads/a\n=0000",
        "0 " ID " refs/heads/a\n=0000",
        "shallow " ID " " CREATE "refs/heads/main\n=0000",
    };
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        expect(scripts[i], UNREADABLE);
    expect(CREATE "refs/heads/a", "push:a " UNREADABLE);
    expect(CREATE "refs/heads/a\n=0001\n" CREATE "refs/heads/main", "push:a " UNREADABLE);
    expect(CREATE "refs/heads/a\n=0000\nci.skip", "push:a " UNREADABLE);
    sample_expect((struct sample){.url = ROUTE, .body = "", .gives_up = true}, UNREADABLE);
}

static void options_that_merge_push_to_an_unknown_branch(void **state)
{
    (void)state;
#define WITH_OPTIONS(options) CREATE "refs/heads/a|push-options\n=0000\n" options "\n=0000PACK"
    expect(WITH_OPTIONS("merge_request.create\nmerge_request.target=main\nmr.title=auto_merge"),
           "push:a");
    expect(WITH_OPTIONS("ci.skip\nmerge_request.auto_merge"), "push:a push:?");
    expect(WITH_OPTIONS(". mr . merge_when_pipeline_succeeds =1"), "push:a push:?");
}

static void a_push_is_known_by_its_route_or_its_type(void **state)
{
    (void)state;
    static const struct {
        const char *url, *headers, *actions;
    } cases[] = {
        {"/r/git-receive-pack", NULL, "push:a"},
        {"/r/Git-Receive%2dPack/?x", NULL, "push:a"},
        {"/a%23b/git-receive-pack", NULL, "push:a"},
        {"/elsewhere", TYPE, "push:a"},
        {"/r/git-upload-pack", NULL, ""},
        {"/r//git-receive-pack", TYPE, UNREADABLE " push:a"},
        {ROUTE, TYPE "\nContent-Type: text/plain", UNREADABLE " push:a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TEXT(body);
        struct sample sample = push_of(&body, CREATE "refs/heads/a\n=0000");
        sample.url = cases[i].url;
        sample.headers = cases[i].headers;
        sample_expect(sample, cases[i].actions);
    }
}

static void a_write_by_webdav_is_unreadable(void **state)
{
    (void)state;
    sample_expect((struct sample){"PUT", "/r.git/refs/heads/main", .body = ID}, UNREADABLE);
    sample_expect((struct sample){"DELETE", .url = "/r.git/packed-refs"}, UNREADABLE);
    sample_expect((struct sample){"MOVE", "/r.git/x", .headers = "Destination: /r.git/refs/tags/a"},
                  UNREADABLE);
    sample_expect((struct sample){"PROPFIND", .url = "/r.git/refs/heads/"}, "");
    sample_expect((struct sample){"PUT", "/r.git/info/lfs/objects/1", .body = "x"}, "");
}

static void the_pack_is_not_read(void **state)
{
    (void)state;
    TEXT(body);
    struct sample_run run;
    sample_start(&run, push_of(&body, CREATE "refs/heads/a\n=0000"));
    inspection_feed(&run.inspection, buffer_view(&body));
    assert_string_equal(sample_actions(&run), "push:a");
    assert_int_equal(inspection_unread(&run.inspection), FAMILY_REFS);
    inspection_feed(&run.inspection, SLICE("PACK"));
    assert_int_equal(inspection_unread(&run.inspection), 0);
    sample_release(&run);
}

static void expect_answer(const char *script, const char *explanation, const char *wanted)
{
    TEXT(body);
    TEXT(answer);
    struct sample_run run;
    sample_inspect(&run, push_of(&body, script));
    const char *type = inspection_answer(&run.inspection, slice_of(explanation), &answer);
    if (wanted) {
        assert_string_equal(type, "application/x-git-receive-pack-result");
        assert_string_equal(buffer_string(&answer), wanted);
    } else {
        assert_null(type);
    }
    sample_release(&run);
}

static void the_refusal_has_the_form_that_was_asked_for(void **state)
{
    (void)state;
    expect_answer(CREATE "refs/heads/a|report-status\n" CREATE "refs/tags/b\n=0000", "no\n",
                  "000eunpack ok\n0017ng refs/heads/a no\n0016ng refs/tags/b no\n0000");
    expect_answer(CREATE "refs/heads/a| report-status-v2 side-band-64k\n=0000", "n\no",
                  "0032\001000eunpack ok\n001bng refs/heads/a n\\x0ao\n00000000");
    expect_answer("push-cert|report-status", "no", "000eunpack no\n0000");
    expect_answer(CREATE "refs/heads/a|side-band-64k\n=0000", "no", "0008\3no\n0000");
    expect_answer(CREATE "refs/heads/a\n=0000", "no", NULL);
    expect_answer("=0000", "no", NULL);
}

static void of_many_refs_the_refusal_names_none(void **state)
{
    (void)state;
    TEXT(script);
    for (int i = 0; i < 2000; i++)
        buffer_printf(&script, CREATE "refs/tags/v%d|report-status\n", i);
    buffer_append_text(&script, "=0000");
    expect_answer(buffer_string(&script), "no", "000eunpack no\n0000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_is_an_action),
        cmocka_unit_test(a_probe_does_nothing),
        cmocka_unit_test(what_servers_may_read_apart_is_unreadable),
        cmocka_unit_test(options_that_merge_push_to_an_unknown_branch),
        cmocka_unit_test(a_push_is_known_by_its_route_or_its_type),
        cmocka_unit_test(a_write_by_webdav_is_unreadable),
        cmocka_unit_test(the_pack_is_not_read),
        cmocka_unit_test(the_refusal_has_the_form_that_was_asked_for),
        cmocka_unit_test(of_many_refs_the_refusal_names_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
