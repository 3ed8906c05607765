/* The orders in the table of stages on which the proxy's promises rest. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/exchange/stages.h"

static size_t place_of(const struct stage *stage)
{
    size_t place = 0;
    while (place < STAGES_END && exchange_stages[place] != stage)
        place++;
    assert_true(place < STAGES_END);
    return place;
}

static void assert_in_order(const struct stage *const *stages)
{
    for (; stages[1]; stages++)
        assert_true(place_of(stages[0]) < place_of(stages[1]));
}

#define ASSERT_ORDER(...) assert_in_order((const struct stage *const[]){__VA_ARGS__, NULL})

/* Minting calls a token endpoint, and connecting makes a DNS query. */
static void nothing_leaves_without_a_record(void **state)
{
    (void)state;
    ASSERT_ORDER(&log_begin_stage, &mint_stage, &connect_stage, &tunnel_stage, &send_head_stage,
                 &send_body_stage);
}

static void only_an_agent_is_answered_or_scanned_for(void **state)
{
    (void)state;
    ASSERT_ORDER(&identify_stage, &scan_head_stage, &check_policy_stage, &local_stage, &count_stage,
                 &decide_stage);
}

/* It waits, so it must come before an agent is borrowed from the policy. */
static void an_enrolment_has_a_destination_and_no_agent(void **state)
{
    (void)state;
    ASSERT_ORDER(&locate_stage, &enrol_stage, &identify_stage);
}

static void a_request_is_fully_judged_before_it_is_approved_counted_or_recorded(void **state)
{
    (void)state;
    ASSERT_ORDER(&decide_stage, &hold_form_stage, &hold_body_stage, &hold_actions_stage,
                 &judge_form_stage, &watch_slots_stage, &judge_actions_stage, &token_reply_stage,
                 &approve_stage, &meter_stage, &log_begin_stage);
    ASSERT_ORDER(&capture_quota_stage, &connect_stage);
}

static void a_body_is_read_before_the_rest_of_it_is_sent(void **state)
{
    (void)state;
    ASSERT_ORDER(&send_head_stage, &resend_body_stage, &send_read_stage, &send_turns_stage,
                 &send_body_stage);
}

static void no_token_or_secret_reaches_the_client_before_its_stage(void **state)
{
    (void)state;
    ASSERT_ORDER(&note_realm_stage, &reseal_stage, &capture_stage, &realm_token_stage,
                 &open_body_stage, &mask_error_stage, &guess_realm_stage, &mask_head_stage,
                 &write_back_stage, &return_head_stage, &mask_body_stage);
}

/* A jump forward would skip a check, and one across the record would count or record twice. */
static void a_rewind_goes_back_and_stays_on_its_side_of_the_record(void **state)
{
    (void)state;
    for (size_t id = 0; id < STAGES_END; id++) {
        size_t target = exchange_stages[id]->rewinds_to;
        if (!target)
            continue;
        assert_true(target < id && target >= STAGE_DECIDE);
        assert_true(id < STAGE_METER || (target > STAGE_LOG_BEGIN && target <= STAGE_CONNECT));
    }
    assert_int_equal(approve_stage.rewinds_to, STAGE_DECIDE);
}

static void the_response_has_the_second_half(void **state)
{
    (void)state;
    assert_int_equal(place_of(&send_body_stage) + 1, STAGES_MIDDLE);
    assert_int_equal(place_of(&mask_body_stage) + 1, STAGES_END);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_leaves_without_a_record),
        cmocka_unit_test(only_an_agent_is_answered_or_scanned_for),
        cmocka_unit_test(an_enrolment_has_a_destination_and_no_agent),
        cmocka_unit_test(a_request_is_fully_judged_before_it_is_approved_counted_or_recorded),
        cmocka_unit_test(a_body_is_read_before_the_rest_of_it_is_sent),
        cmocka_unit_test(no_token_or_secret_reaches_the_client_before_its_stage),
        cmocka_unit_test(a_rewind_goes_back_and_stays_on_its_side_of_the_record),
        cmocka_unit_test(the_response_has_the_second_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
