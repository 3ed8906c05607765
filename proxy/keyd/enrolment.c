#include "proxy/keyd/enrolment.h"

#include <stdio.h>
#include <string.h>

#include "proxy/admin/enrol.h"
#include "proxy/base/clock.h"
#include "proxy/base/proxy_url.h"
#include "proxy/oidc/verifier.h"

_Static_assert((int)ENROLMENT_PATIENCE_MS > (int)OIDC_PENDING_MAX_MS, "a failed fetch is named");

/* The cause is in `detail`, and is none of the sender's business. */
static void give_up(struct ipc_enrolment *request)
{
    request->refusal = REASON_ENROLMENT_UNAVAILABLE;
    request->retry_after_s = OIDC_FETCH_PAUSE_MS / 1000;
    error_set(&request->message, "No agent can be made now; the proxy's log says why");
}

static void reject_token(struct ipc_enrolment *request, const struct oidc_verdict *verdict)
{
    request->refusal = REASON_TOKEN_REJECTED;
    if (verdict->advice.text[0])
        error_set(&request->message, "No identity trusts this token: %s", verdict->advice.text);
    else
        error_set(&request->message, "The token is not signed by an issuer that is trusted here");
}

static void make_agent(const struct home *home, const struct oidc_verdict *verdict,
                       const struct destination *proxy, struct ipc_enrolment *request)
{
    SCOPED(enrolment_release)
    struct enrolment enrolment = {verdict->identity, verdict->subject, request->peer, proxy,
                                  .credentials = &request->credentials};
    struct admin_error error;
    request->subject = strdup(verdict->subject);
    if (admin_enrol(&(struct admin){.home = home}, &enrolment, &error)) {
        (void)snprintf(request->agent, sizeof request->agent, "%s", enrolment.agent.record.name);
        return;
    }
    buffer_clear(&request->credentials);
    error_set(&request->detail, "the identity %s: %s", verdict->identity->record.name,
              error.text.text);
    if (error.code == ADMIN_CONFLICT) {
        request->is_pending = true;
    } else if (error.code == ADMIN_DENIED) {
        request->refusal = enrolment.refusal;
        request->retry_after_s = (unsigned)((enrolment.retry_after_ms + 999) / 1000);
        error_set(&request->message, "This subject cannot enrol: %s", error.text.text);
    } else {
        give_up(request);
    }
}

/* They are read for each token, so that a change holds at once. */
static bool load_identities(const struct home *home, struct identity_records *identities,
                            struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && record_load_all(&identity_record_type, txn, &identities->all, error);
}

void keyd_enrol(struct keyd *keyd, struct ipc_enrolment *request)
{
    struct destination proxy;
    if (!proxy_url_parse(slice_of(request->proxy), &proxy)) {
        request->refusal = REASON_BAD_REQUEST;
        error_set(&request->message, "The parameter proxy is not [https://]HOST:PORT");
        return;
    }
    SCOPED(identity_records_release) struct identity_records identities = {0};
    struct oidc_verdict verdict;
    enum oidc_outcome outcome =
        load_identities(keyd->setup.home, &identities, &request->detail)
            ? oidc_verify(keyd->verifier, &identities, slice_of(request->token), clock_wall_ms(),
                          &verdict, &request->detail)
            : OIDC_UNAVAILABLE;
    switch (outcome) {
    case OIDC_TRUSTED:
        make_agent(keyd->setup.home, &verdict, &proxy, request);
        break;
    case OIDC_REFUSED:
        reject_token(request, &verdict);
        break;
    case OIDC_PENDING:
        request->is_pending = true;
        break;
    case OIDC_UNAVAILABLE:
        give_up(request);
        break;
    }
}

/* No record, no request. */
int keyd_fetch_keys(void *context, const struct identity_record *identity, struct error *error)
{
    const struct keyd_setup *setup = &((struct keyd *)context)->setup;
    if (!setup->start_subprocess)
        error_set(error, "this proxy starts no process");
    else if (admin_record_fetch(&(struct admin){.home = setup->home}, identity, error))
        return setup->start_subprocess(SUBPROCESS_FETCH, slice_of(identity->issuer), error);
    return -1;
}
