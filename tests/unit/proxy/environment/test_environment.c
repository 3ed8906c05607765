/* The policy's model lists the reserved variables by itself, since it may not include the
 * environment.
 */
#include "proxy/environment/environment.h"
#include "proxy/policy/model/login.h"
#include "tests/unit/support/policy.h"

static void no_secret_may_take_a_variable_that_the_proxy_sets(void **state)
{
    (void)state;
    const struct environment_plan plan = {.agent = "agent",
                                          .proxy = {"127.0.0.1", .is_ip = true},
                                          .port = 1,
                                          .tls = true,
                                          .trust_folder = "/ca"};
    SCOPED(environment_release) struct environment environment = {0};
    assert_true(environment_add_proxy(&environment, &plan, ERROR_IGNORED));
    assert_non_null(environment_find(&environment, "https_proxy"));
    for (size_t i = 0; i < environment.count; i++) {
        if (!variable_is_reserved(environment.items[i].name))
            fail_msg("%s is not reserved", environment.items[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_secret_may_take_a_variable_that_the_proxy_sets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
