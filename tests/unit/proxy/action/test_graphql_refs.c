#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/inspection.h"
#include "tokenizer/base/json_writer.h"

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1 << 20)
#define COMMIT "mutation:createCommitOnBranch "
#define CREATE "mutation:createRef "

static void append_quoted(struct buffer *out, const char *text)
{
    buffer_append_text(out, text);
    buffer_replace(out, SLICE("'"), SLICE("\""));
}

/* Both texts are written with ' for ". The variables come after the document, and then before. */
static void expect(const char *document, const char *variables, const char *actions)
{
    TEXT(text);
    TEXT(query);
    TEXT(supplied);
    append_quoted(&text, document);
    json_append_string(&query, buffer_view(&text));
    append_quoted(&supplied, variables ? variables : "null");
    for (int is_first = 0; is_first < 2; is_first++) {
        TEXT(body);
        if (is_first)
            buffer_printf(&body, "{\"variables\":%s,\"query\":%s}", buffer_string(&supplied),
                          buffer_string(&query));
        else
            buffer_printf(&body, "{\"query\":%s,\"variables\":%s}", buffer_string(&query),
                          buffer_string(&supplied));
        sample_expect((struct sample){"POST", "/graphql", SAMPLE_JSON, buffer_string(&body),
                                      .bound = FAMILY_REFS},
                      actions);
    }
}

static void each_mutation_names_its_ref(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"createCommitOnBranch", "branch:{branchName:'a/b',id:null}", "push:a/b"},
        {"createCommitOnBranch", "branch:{branchName:'refs/heads/main'}", "push:main"},
        {"createCommitOnBranch", "branch:{branchName:'a',id:'REF_1'}", "push:?"},
        {"createRef", "name:'refs/tags/v1',oid:'1'", "push:refs/tags/v1"},
        {"createRef", "name:'main'", "push:?"},
        {"createLinkedBranch", "name:'\\u0061\\/b'", "push:a/b"},
        {"createLinkedBranch", "issueId:'1'", "push:?"},
        {"mergeBranch", "head:'a',base:'''main'''", "push:main"},
        {"mergeBranch", "base:'heads/main'", "push:?"},
        {"mergeBranch", "base:'a',base:'main'", "push:?"},
        {"mergeBranch", "base:main", "push:?"},
        {"updateRefs",
         "refUpdates:[{name:'refs/heads/a',afterOid:'01'},{afterOid:'0000',name:'refs/heads/b'}]",
         "push:a delete:b"},
        {"updateRefs", "refUpdates:{name:'refs/heads/a',afterOid:'1'}", "push:a"},
        {"updateRefs", "refUpdates:[{name:'refs/heads/a',afterOid:0}]", "push:? delete:?"},
        {"updateRef", "name:'refs/heads/a'", "push:?"},
        {"deleteRef", "refId:'1'", "delete:?"},
        {"mergePullRequest", "pullRequestId:'1'", "push:?"},
        {"commitCreate", "startBranch:'main',branch:'a'", "push:a"},
        {"createBranch", "name:'a',ref:'main'", "push:a"},
        {"branchDelete", "name:'a'", "delete:a"},
        {"tagCreate", "name:'v1'", "push:refs/tags/v1"},
        {"tagDelete", "name:'v1'", "delete:refs/tags/v1"},
        {"releaseCreate", "name:'One',tagName:'v1'", "push:refs/tags/v1"},
        {"projectSyncFork", "targetBranch:'a'", "push:a"},
        {"mergeRequestAccept", "iid:'1'", "push:?"},
        {"createNote", "body:'/merge',mergeRequestDiffHeadSha:'1'", "push:?"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TEXT(document);
        TEXT(actions);
        buffer_printf(&document, "mutation{x:%s(input:{%s}){id}}", cases[i][0], cases[i][1]);
        buffer_printf(&actions, "mutation:%s %s", cases[i][0], cases[i][2]);
        expect(buffer_string(&document), NULL, buffer_string(&actions));
    }
    expect("mutation($b:String){createNote(input:{body:$b}){id}}", "{'b':'Thanks'}",
           "mutation:createNote");
}

static void only_a_root_field_s_own_arguments_count(void **state)
{
    (void)state;
    expect("mutation{createPullRequest(input:{base:'main'}){deleteRef}} {deleteRef}", NULL,
           "mutation:createPullRequest query:deleteRef");
    expect("mutation{createRef@d(input:{name:'refs/heads/a'}){b(input:{name:'refs/heads/a'})}}",
           NULL, CREATE "push:?");
    expect("fragment F on Mutation{createRef(input:{name:$n})} mutation($n:String){...F}",
           "{'n':'refs/heads/a'}", CREATE "push:a");
}

static void a_variable_may_stand_at_any_level(void **state)
{
    (void)state;
    expect("mutation($i:I){createCommitOnBranch(input:$i)}",
           "{'i':{'fileChanges':{'branch':1},'branch':{'branchName':'a'}}}", COMMIT "push:a");
    expect("mutation($b:B){createCommitOnBranch(input:{branch:$b})}",
           "{'x':[[{'name':1}]],'b':{'branchName':'a'}}", COMMIT "push:a");
    expect("mutation($n:S,$i:ID){createCommitOnBranch(input:{branch:{branchName:$n,id:$i}})}",
           "{'n':'a'}", COMMIT "push:a");
    expect("mutation($n:S,$i:ID='1'){createCommitOnBranch(input:{branch:{branchName:$n,id:$i}})}",
           "{'n':'a'}", COMMIT "push:?");
    expect("mutation($u:U,$o:O){updateRefs(input:{refUpdates:[$u "
           "{name:'refs/heads/b',afterOid:$o}]})}",
           "{'u':{'name':'refs/heads/a','afterOid':'1'},'o':'00'}",
           "mutation:updateRefs push:a delete:b");
    expect("mutation($i:I){createRef(input:$i)}", "'{\\'i\\':{\\'name\\':\\'refs/heads/a\\'}}'",
           CREATE "push:a");
}

static void a_default_counts_where_the_server_would_take_it(void **state)
{
    (void)state;
    const char *document = "mutation($n:String='refs/heads/main'){createRef(input:{name:$n})}";
    expect(document, NULL, CREATE "push:main");
    expect(document, "{'n':'refs/heads/a'}", CREATE "push:a");
    expect(document, "{'n':null}", CREATE "push:?");
    expect(document, "{'N':'refs/heads/a'}", CREATE "push:?");
    expect(document, "'{\\'n\\':\\'refs/heads/a\\'}'", CREATE "push:?");
    expect("mutation A($n:S='refs/heads/a'){...F} mutation B($n:S='refs/heads/main'){...F}"
           "fragment F on Mutation{createRef(input:{name:$n})}",
           NULL, CREATE "push:?");
}

static void doubtful_variables_matter_only_to_a_ref(void **state)
{
    (void)state;
    const char *document = "mutation($i:I={name:'refs/heads/a'}){createRef(input:$i)}";
    expect(document, "{'i':{'name':'refs/heads/a'},'i':{}}", CREATE "push:?");
    static const char *const doubtful[] = {"{'i':{'name':'refs/heads/a','Name':'b'}}",
                                           "{},'variables':{}", "[{}]", "'{oops'", "'\\'{}\\''"};
    for (size_t i = 0; i < COUNT_OF(doubtful); i++) {
        expect(document, doubtful[i], CREATE "push:? delete:?");
        expect("mutation{addStar}", doubtful[i], "mutation:addStar");
    }
}

static void nothing_slips_past_a_limit(void **state)
{
    (void)state;
    TEXT(text);
    buffer_printf(&text, "{'n':'refs/heads/a%0300d'}", 0);
    expect("mutation($n:S){createRef(input:{name:$n})}", buffer_string(&text), CREATE "push:?");

    TEXT(document);
    buffer_clear(&text);
    buffer_printf(&text, "{'n%0200d':'refs/heads/main'}", 0);
    buffer_printf(&document,
                  "mutation($n%0200d:S='refs/heads/a'){createRef(input:{name:$n%0200d})}", 0, 0);
    expect(buffer_string(&document), buffer_string(&text), CREATE "push:?");

    buffer_clear(&text);
    buffer_append_text(&text, "mutation(");
    for (int i = 0; i < 5000; i++)
        buffer_printf(&text, "$v%d:S", i);
    buffer_append_text(&text, "){deleteRef}");
    expect(buffer_string(&text), NULL, "mutation:deleteRef push:? delete:?");

    buffer_clear(&text);
    buffer_append_text(&text, "mutation{");
    for (int i = 0; i < 2 * ACTIONS_MAX; i++)
        buffer_printf(&text, "f%d ", i);
    buffer_append_text(&text, "deleteRef}");
    struct sample_run run;
    sample_inspect(&run, (struct sample){.url = "/graphql", .body = buffer_string(&text)});
    assert_true(slice_ends_with(slice_of(sample_actions(&run)), SLICE("mutation:? delete:?")));
    sample_release(&run);
}

static void only_so_many_changes_are_looked_up(void **state)
{
    (void)state;
    for (int count = 64; count <= 65; count++) {
        TEXT(document);
        buffer_append_text(&document, "mutation{updateRefs(input:{refUpdates:[");
        for (int i = 0; i < count; i++)
            buffer_append_text(&document, "$a");
        buffer_append_text(&document, "]})}");
        expect(buffer_string(&document), "{'a':{'name':'refs/heads/a','afterOid':'1'}}",
               count == 64 ? "mutation:updateRefs push:a"
                           : "mutation:updateRefs push:a push:? delete:?");
    }
}

static void each_request_of_a_batch_has_its_own_variables(void **state)
{
    (void)state;
    TEXT(body);
    append_quoted(&body, "[{'query':'{a}','variables':{'n':'refs/heads/a'}},"
                         "{'query':'mutation($n:S){createRef(input:{name:$n})}'}]");
    sample_expect((struct sample){.url = "/graphql", .body = buffer_string(&body)},
                  "query:a " CREATE "push:?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mutation_names_its_ref),
        cmocka_unit_test(only_a_root_field_s_own_arguments_count),
        cmocka_unit_test(a_variable_may_stand_at_any_level),
        cmocka_unit_test(a_default_counts_where_the_server_would_take_it),
        cmocka_unit_test(doubtful_variables_matter_only_to_a_ref),
        cmocka_unit_test(nothing_slips_past_a_limit),
        cmocka_unit_test(only_so_many_changes_are_looked_up),
        cmocka_unit_test(each_request_of_a_batch_has_its_own_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
