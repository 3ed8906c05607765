#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ec.h>
#include <string.h>

#include "tests/unit/support/oidc.h"

#define ES256 "{'alg':'ES256','kid':'ec'}"
#define RS256 "{'alg':'RS256','kid':'rsa'}"

static EVP_PKEY *ec, *rsa, *stranger;
static char *keys;
static struct oidc_verifier *verifier;
static struct oidc_verdict verdict;

/* Every identity here has its keys, so nothing may be fetched. */
static int never_fetch(void *context, const struct identity_record *identity, struct error *error)
{
    (void)context, (void)identity, (void)error;
    fail_msg("a fetch was started");
    return -1;
}

static int set_up(void **state)
{
    (void)state;
    ec = EVP_EC_gen("P-256");
    stranger = EVP_EC_gen("P-256");
    rsa = EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)2048);
    keys = strdup(
        oidc_quoted("{'keys':[{'kid':'ec',%s},{'kid':'rsa',%s}]}", oidc_jwk(ec), oidc_jwk(rsa)));
    verifier = oidc_verifier_new(never_fetch, NULL);
    return !verifier;
}

static int tear_down(void **state)
{
    (void)state;
    EVP_PKEY_free(ec);
    EVP_PKEY_free(stranger);
    EVP_PKEY_free(rsa);
    free(keys);
    oidc_verifier_free(&verifier);
    return 0;
}

#define CLAIMS(...) \
    ((struct text_list){(char *[]){__VA_ARGS__}, COUNT_OF(((char *[]){__VA_ARGS__}))})
#define IDENTITY(title, wanted) \
    ((struct identity_record){{.name = (title)}, ISSUER, "proxy", wanted, .jwks = keys})

/* `cause` is NULL if the token is to be trusted. */
static void judge_among(struct identity_record *items, size_t count, const char *token,
                        const char *cause)
{
    struct error error = {0};
    const struct identity_records all = {.items = items, .count = count};
    enum oidc_outcome outcome =
        oidc_verify(verifier, &all, slice_of(token), NOW_MS, &verdict, &error);
    if (outcome != (cause ? OIDC_REFUSED : OIDC_TRUSTED))
        fail_msg("the outcome is %d, where '%s' was wanted: %s", outcome, cause, error.text);
    assert_int_equal(!verdict.identity, cause != NULL);
    if (cause)
        oidc_expect_error(&error, cause);
}

static void judge(const char *token, const char *cause)
{
    judge_among(&IDENTITY("ci", CLAIMS("sub=j*")), 1, token, cause);
}

static void judge_header(EVP_PKEY *key, const char *header, const char *cause)
{
    judge(oidc_sign(key, header, USUAL_CLAIMS "}"), cause);
}

static void judge_payload(const char *payload, const char *cause)
{
    judge(oidc_sign(ec, ES256, payload), cause);
}

static void both_algorithms_give_the_subject(void **state)
{
    (void)state;
    judge_header(ec, ES256, NULL);
    judge_header(rsa, RS256, NULL);
    assert_string_equal(verdict.subject, "job");
    judge_header(ec, " {'typ':'JWT', 'alg':'ES256'}\r\n", NULL);
    judge_header(rsa, "{'alg':'RS\\u003256'}", NULL);
}

static void the_key_fixes_the_algorithm(void **state)
{
    (void)state;
    static const char *const others[] = {"'none'",  "'HS256'",        "'PS256'",   "'RS384'",
                                         "'rs256'", "'RS256\\u0000'", "['RS256']", "null"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        judge_header(rsa, oidc_quoted("{'alg':%s,'kid':'rsa'}", others[i]), "algorithm");
    judge_header(rsa, "{'kid':'rsa'}", "algorithm");
    judge_header(rsa, "{'alg':'ES256','kid':'rsa'}", "signature is wrong");
    judge_header(ec, "{'alg':'RS256','kid':'ec'}", "signature is wrong");
}

static void only_the_named_key_of_the_issuer_counts(void **state)
{
    (void)state;
    judge_header(stranger, ES256, "signature is wrong");
    judge_header(ec, "{'alg':'ES256','kid':'rsa'}", "signature is wrong");
    judge_header(ec, "{'alg':'ES256','kid':'new'}", "none of the issuer");
    judge_header(ec, "{'alg':'ES256','kid':'ec\\u0000'}", "'kid'");
    judge_header(ec, "{'alg':'ES256','kid':7}", "'kid'");
    judge_header(ec, oidc_quoted("{'alg':'ES256','kid':'%0256d'}", 0), "'kid'");
    judge_header(
        stranger,
        oidc_quoted("{'alg':'ES256','jku':'" ISSUER "/keys','jwk':{%s}}", oidc_jwk(stranger)),
        "none of the issuer");
    judge_header(ec, "{'alg':'ES256','crit':['b64'],'b64':true}", "'crit'");
    judge_header(ec, "{'alg':'ES256','crit':[]}", "'crit'");
}

/* The last character of each part has spare bits, which a lenient decoder would overlook. */
static void no_other_text_passes_for_a_token(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        char *token = strdup(oidc_sign(i ? rsa : ec, i ? RS256 : ES256, USUAL_CLAIMS "}"));
        judge(oidc_quoted("%s==", token), "base64url");
        judge(oidc_quoted("%s\n", token), "base64url");
        judge(oidc_quoted(" %s", token), "base64url");
        judge(oidc_quoted("%s.", token), "not a JWT");
        judge(oidc_quoted("%sAAAA", token), "signature");
        for (size_t at = 0; token[at]; at++) {
            judge(oidc_quoted("%.*s", (int)at, token), "");
            judge(oidc_quoted("%.*s%c%s", (int)at, token, token[at] + 1, token + at + 1), "");
        }
        int signed_length = (int)(strrchr(token, '.') - token);
        judge(oidc_quoted("%.*s.%s", signed_length, token,
                          oidc_base64((struct slice){(char[256]){0}, i ? 256 : 64})),
              "signature is wrong");
        free(token);
    }
    judge_payload(oidc_quoted(USUAL_CLAIMS ",'a':'%012000d'}", 0), NULL);
    judge_payload(oidc_quoted(USUAL_CLAIMS ",'a':'%012300d'}", 0), "longer than");
}

static void doubtful_json_is_refused(void **state)
{
    (void)state;
    judge_header(ec, "{'alg':'none','alg':'ES256'}", "twice");
    judge_header(ec, "['ES256']", "not a JSON object");
    judge_payload(USUAL_CLAIMS ",'sub':'job'}", "twice");
    judge_payload(USUAL_CLAIMS ",'s\\u0075b':'job'}", "twice");
    judge_payload(USUAL_CLAIMS ",'a':[{'b':1,'b':1}]}", "twice");
    judge_payload(USUAL_CLAIMS ",'sub\\u0000':'job'}", "not text");
    judge_payload(USUAL_CLAIMS ",'a':'\xff'}", "not a JSON object");
    judge_payload(USUAL_CLAIMS "}{}", "not a JSON object");
    judge_payload(USUAL_CLAIMS ",'a':[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]}", "nested");
    judge_payload(USUAL_CLAIMS ",'Sub':'x','a':{'sub':1},'':0}", NULL);
}

static void judge_parties(const char *issuer, const char *audience, const char *cause)
{
    judge_payload(oidc_quoted("{%s%s'sub':'job','exp':2e9}", issuer, audience), cause);
}

static void issuer_and_audience_are_exact(void **state)
{
    (void)state;
    static const char *const issuers[] = {"", "'iss':'" ISSUER "/',",
                                          "'iss':'https://ISSUER.test',", "'iss':['" ISSUER "'],",
                                          "'iss':'" ISSUER "\\u0000',"};
    for (size_t i = 0; i < COUNT_OF(issuers); i++)
        judge_parties(issuers[i], "'aud':'proxy',", "no identity has its issuer");
    static const char *const audiences[] = {"",
                                            "'aud':'proxy2',",
                                            "'aud':'Proxy',",
                                            "'aud':[],",
                                            "'aud':[['proxy']],",
                                            "'aud':{'proxy':'proxy'},",
                                            "'aud':'a proxy',"};
    for (size_t i = 0; i < COUNT_OF(audiences); i++)
        judge_parties("'iss':'" ISSUER "',", audiences[i], "'aud'");
    judge_parties("'iss':'https:\\/\\/issuer.test',", "'aud':[ 'a' , 1 , 'proxy' ],", NULL);
}

static void times_hold_within_the_leeway(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"'exp':1799999971", NULL},
        {"'exp':1799999970.5", NULL},
        {"'exp':1.9E+9", NULL},
        {"'exp':1799999970", "expired 30 s ago"},
        {"'exp':0", "expired"},
        {"'exp':-2e9", "expired"},
        {"'iat':1", "no 'exp'"},
        {"'exp':'2000000000'", "no 'exp'"},
        {"'exp':null", "no 'exp'"},
        {"'exp':1e999", "no 'exp'"},
        {"'exp':2e9,'nbf':1800000030,'iat':1800000030", NULL},
        {"'exp':2e9,'nbf':1800000031", "'nbf' is 31 s ahead"},
        {"'exp':2e9,'iat':1800000031", "'iat' is 31 s ahead"},
        {"'exp':2e9,'nbf':'1'", "'nbf' is not a time"},
        {"'exp':2e9,'iat':[1]", "'iat' is not a time"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        judge_payload(oidc_quoted("{'iss':'" ISSUER "','aud':'proxy','sub':'job',%s}", cases[i][0]),
                      cases[i][1]);
}

static void judge_subject(const char *member, const char *cause)
{
    judge_payload(oidc_quoted("{'iss':'" ISSUER "','aud':'proxy','exp':2e9%s}", member), cause);
}

static void the_subject_is_short_and_printable(void **state)
{
    (void)state;
    static const char *const members[] = {"",
                                          ",'sub':''",
                                          ",'sub':['job']",
                                          ",'sub':7",
                                          ",'sub':'j\\n'",
                                          ",'sub':'j\\u0000b'",
                                          ",'sub':'j\\u202e'",
                                          ",'sub':'j\\ud800'"};
    for (size_t i = 0; i < COUNT_OF(members); i++)
        judge_subject(members[i], "no 'sub'");
    judge_subject(oidc_quoted(",'sub':'j%0255d'", 0), "no 'sub'");
    judge_subject(oidc_quoted(",'sub':'j%0254d'", 0), NULL);
    judge_subject(",'sub':'j\\u00f6b'", NULL);
    assert_string_equal(verdict.subject, "j\303\266b");
}

static void judge_claims(struct text_list wanted, const char *cause)
{
    const char *payload = USUAL_CLAIMS
        ",'repo':'acme/app:main','k8s.io':{'ns':'ci','a/b~1':{'c':'d'}},"
        "'https://x.test/role':'dev','ok':true,'id':9007199254740993,'groups':['a','b',['c']],"
        "'none':null,'empty':[],'odd':'a\\u0000b\xc2\x9b'}";
    judge_among(&IDENTITY("ci", wanted), 1, oidc_sign(ec, ES256, payload), cause);
}

static void every_name_must_match_one_of_its_globs(void **state)
{
    (void)state;
    judge_claims(CLAIMS("sub=job", "repo=acme*"), NULL);
    judge_claims(CLAIMS("sub=other", "repo=*/app:*", "sub=job"), NULL);
    judge_claims(CLAIMS("sub=job", "repo=acme"), "'repo' is 'acme/app:main'");
    judge_claims(CLAIMS("sub=acme*", "repo=job"), "'sub' is 'job'");
    judge_claims(CLAIMS("sub=JOB"), "'sub' is");
    judge_claims(CLAIMS("Sub=job"), "no claim 'Sub'");
    judge_claims(CLAIMS("sub=job", "missing=*"), "no claim 'missing'");
    judge_claims(CLAIMS("odd=a"), "b\\xc2\\x9b");
    judge_claims((struct text_list){0}, "names no claim");
}

static void claims_of_every_name_and_type_can_be_asked_for(void **state)
{
    (void)state;
    judge_claims(
        CLAIMS("/k8s.io/ns=ci", "/k8s.io/a~1b~01/c=d", "https://x.test/role=dev", "/sub=job"),
        NULL);
    judge_claims(CLAIMS("ok=true", "id=9007199254740993", "groups=b"), NULL);
    judge_claims(CLAIMS("id=9007199254740992"), "'id' is");
    judge_claims(CLAIMS("ok=false"), "'ok' is true");
    judge_claims(CLAIMS("groups=c"), "'groups' is");
    judge_claims(CLAIMS("none=*"), "'none' is null");
    judge_claims(CLAIMS("empty=*"), "'empty' is []");
    judge_claims(CLAIMS("k8s.io=*ci*"), "'k8s.io' is");
    judge_claims(CLAIMS("k8s.io/ns=ci"), "no claim");
    judge_claims(CLAIMS("/sub/ns=*"), "no claim");
    judge_claims(CLAIMS("kubernetes.io.namespace=ci"), "/kubernetes.io/namespace");
}

static void the_first_by_name_that_trusts_a_token_gets_it(void **state)
{
    (void)state;
    struct identity_record all[] = {
        IDENTITY("d", CLAIMS("sub=job")), IDENTITY("a", CLAIMS("sub=x")),
        IDENTITY("b", CLAIMS("sub=job")), IDENTITY("c", CLAIMS("sub=j*"))};
    /* Two clusters often have one issuer's name. */
    all[2].jwks = (char *)oidc_jwks(stranger, "ec");
    judge_among(all, 4, oidc_sign(ec, ES256, USUAL_CLAIMS "}"), NULL);
    assert_ptr_equal(verdict.identity, &all[3]);
    judge_among(all, 4, oidc_sign(stranger, ES256, USUAL_CLAIMS "}"), NULL);
    assert_ptr_equal(verdict.identity, &all[2]);
    judge_among(&all[1], 2, oidc_sign(ec, ES256, USUAL_CLAIMS "}"), "a: the token");
}

static void a_forger_learns_nothing_of_an_identity(void **state)
{
    (void)state;
    struct identity_record identity = IDENTITY("ci", CLAIMS("team=red"));
    judge_among(&identity, 1, oidc_sign(stranger, ES256, USUAL_CLAIMS "}"), "signature");
    assert_string_equal(verdict.advice.text, "");
    judge_among(&identity, 1, oidc_sign(ec, ES256, USUAL_CLAIMS "}"), "'team'");
    oidc_expect_error(&verdict.advice, "'team'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_algorithms_give_the_subject),
        cmocka_unit_test(the_key_fixes_the_algorithm),
        cmocka_unit_test(only_the_named_key_of_the_issuer_counts),
        cmocka_unit_test(no_other_text_passes_for_a_token),
        cmocka_unit_test(doubtful_json_is_refused),
        cmocka_unit_test(issuer_and_audience_are_exact),
        cmocka_unit_test(times_hold_within_the_leeway),
        cmocka_unit_test(the_subject_is_short_and_printable),
        cmocka_unit_test(every_name_must_match_one_of_its_globs),
        cmocka_unit_test(claims_of_every_name_and_type_can_be_asked_for),
        cmocka_unit_test(the_first_by_name_that_trusts_a_token_gets_it),
        cmocka_unit_test(a_forger_learns_nothing_of_an_identity),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
