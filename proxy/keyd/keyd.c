#include "proxy/keyd/keyd.h"

#include <string.h>
#include <time.h>

#include "proxy/audit/files/open.h"
#include "proxy/base/clock.h"
#include "proxy/keyd/enrolment.h"
#include "proxy/keyd/sweeper.h"
#include "proxy/oidc/verifier.h"

enum {
    REMINDER_INTERVAL_MS = 24 * 60 * 60 * 1000
};

bool keyd_load_ca(struct keyd *keyd, struct error *error)
{
    struct ca_root *root = home_load_ca(keyd->setup.home, error);
    if (!root)
        return false;
    ca_signer_replace(keyd->signer, &root);
    return true;
}

/* Warns of an expiry that is near. False if it has come. */
static bool check_expiry(struct keyd *keyd, struct error *error)
{
    keyd->reminded_ms = clock_steady_ms();
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(keyd->setup.home, error);
    if (!root)
        return false;
    home_warn_of_ca_expiry(root);
    return ca_root_expiry(root) > time(NULL) ||
           error_set(error, "the CA has expired, or the clock is wrong");
}

void keyd_remind_of_expiry(struct keyd *keyd)
{
    if (clock_steady_ms() - keyd->reminded_ms >= REMINDER_INTERVAL_MS)
        (void)check_expiry(keyd, ERROR_IGNORED);
}

static enum health find_fault(struct keyd *keyd)
{
    if (audit_disk_is_full(keyd->setup.home))
        return HEALTH_NO_ROOM;
    return ca_signer_has_expired(keyd->signer, time(NULL)) ? HEALTH_CA_EXPIRED : HEALTH_OK;
}

void keyd_report_health(struct keyd *keyd)
{
    struct health_signs *health = keyd->setup.health;
    if (!health)
        return;
    health->of_keyd = find_fault(keyd);
    health->keyd_reported_ms = clock_steady_ms();
}

bool keyd_start(struct keyd *keyd, const struct keyd_setup *setup, struct error *error)
{
    *keyd = (struct keyd){*setup, ca_signer_new(), .link = CONSOLE_LINK_NONE,
                          .api = {setup->home, setup->metrics, &keyd->link,
                                  .start_subprocess = setup->start_subprocess,
                                  .look_up_command = setup->look_up_command,
                                  .throttle = throttle_new()}};
    /* Without it, sums are only slower. */
    if (setup->console)
        keyd->api.summaries = audit_summary_cache_new(AUDIT_SUMMARY_CACHE_SIZE);
    keyd->verifier = oidc_verifier_new(keyd_fetch_keys, keyd);
    return ((keyd->signer && keyd->verifier && keyd->api.throttle) || error_no_memory(error)) &&
           check_expiry(keyd, error) && keyd_load_ca(keyd, error) &&
           (!setup->sweeps ||
            (keyd->sweeper = sweeper_start(setup->home, setup->metrics, error))) &&
           (!setup->console || link_publish(&keyd->link, setup->home, setup->console, error));
}

void keyd_release(struct keyd *keyd)
{
    sweeper_stop(&keyd->sweeper);
    oidc_verifier_free(&keyd->verifier);
    link_withdraw(&keyd->link);
    explicit_bzero(keyd->link.token, sizeof keyd->link.token);
    audit_summary_cache_free(&keyd->api.summaries);
    throttle_free(&keyd->api.throttle);
    ca_signer_free(&keyd->signer);
}
