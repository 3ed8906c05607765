/* The quick way to a route must agree with the thorough one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proxy/action/route.h"
#include "proxy/policy/model/path.h"

static void a_usual_route_is_the_route_and_in_no_doubt(void **state)
{
    (void)state;
    static const char *const parts[] = {"/",   "/",   "/",   "a",   "Repos", "v1",  ".",
                                        "..",  "%2e", "%2F", "%20", "%25",   "%",   "%u00",
                                        "%c0", "%C3", ";",   "\\",  "%5c",   "%3f", "%00",
                                        "%09", "%41", "@",   "#",   "%2",    "x.y", "-"};
    unsigned seed = 1;
    size_t usual_count = 0;
    for (int round = 0; round < 200000; round++) {
        SCOPED(buffer_release) struct buffer sent = BUFFER_UP_TO(64);
        buffer_append_byte(&sent, '/');
        for (int count = rand_r(&seed) % 7; count; count--)
            buffer_append_text(&sent, parts[(size_t)rand_r(&seed) % COUNT_OF(parts)]);
        char space[ROUTE_USUAL_MAX];
        struct slice usual = route_find_usual(buffer_view(&sent), space);
        if (!usual.length)
            continue;
        usual_count++;
        SCOPED(buffer_release) struct buffer route = BUFFER_UP_TO(64);
        SCOPED(path_release) struct path path = {.sent = buffer_view(&sent)};
        route_find(&route, path.sent);
        if (!slice_equal(usual, buffer_view(&route)) || path_is_ambiguous(&path))
            fail_msg("%.*s", SLICE_ARGS(path.sent));
    }
    assert_true(usual_count > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_usual_route_is_the_route_and_in_no_doubt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
