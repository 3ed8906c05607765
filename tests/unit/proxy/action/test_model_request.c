#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "proxy/action/model_providers.h"
#include "proxy/base/usage.h"
#include "tests/unit/support/inspection.h"

#define MESSAGES "/v1/messages"
#define CHAT "/v1/chat/completions"
#define RESPONSES "/v1/responses"
#define GEMINI "/v1beta/models/m:generateContent"
#define CONVERSE "/model/m/converse"
#define ANTHROPIC "https://api.anthropic.com"
#define OPENAI "https://api.openai.com"
#define GOOGLE "https://generativelanguage.googleapis.com"
#define UNREADABLE "model:? fetch:?"
#define URL "'https://a.test/x'"
#define S3 "{'s3Location':{'uri':'s3://b/o'}}"
#define IMAGE "{'source':{'url':" URL ",'type':'url'},'type':'image'}"

/* Bodies are written with ' for ". The result lasts until the next call. */
static const char *json(const char *format, const char *inner)
{
    static struct buffer body = {.limit = 1 << 22};
    buffer_clear(&body);
    buffer_append_text(&body, format);
    buffer_replace(&body, SLICE("@@"), slice_of(inner));
    buffer_replace(&body, SLICE("'"), SLICE("\""));
    assert_false(body.failed);
    return buffer_string(&body);
}

static struct sample post(const char *url, const char *body)
{
    return (struct sample){.url = url, .headers = SAMPLE_JSON, .body = json(body, "")};
}

static struct sample message(const char *url, const char *body)
{
    return (struct sample){"GET", url, .body = json(body, ""), .form = INSPECTED_MESSAGE};
}

static struct sample handshake(const char *url)
{
    return (struct sample){"GET", url, .form = INSPECTED_HANDSHAKE};
}

static struct model_call call_of(struct sample sample)
{
    struct sample_run run;
    sample_inspect(&run, sample);
    struct model_call call = run.inspection.call;
    sample_release(&run);
    return call;
}

struct row {
    const char *text, *fetches;
};

/* Each row's text takes the place of @@ in a call to the model m. */
static void expect_rows(const char *url, const char *frame, const struct row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer_release) struct buffer actions = BUFFER_UP_TO(256);
        buffer_printf(&actions, "model:m%s%s", rows[i].fetches[0] ? " " : "", rows[i].fetches);
        sample_expect((struct sample){.url = url, .body = json(frame, rows[i].text)},
                      buffer_string(&actions));
    }
}

enum kind {
    FREE,
    COUNTED,
    UNCOUNTED
};

static const struct {
    const char *url, *body, *actions;
    enum kind kind;
} routes[] = {
    {MESSAGES "?beta=true", "{'model':'m'}", "model:m", COUNTED},
    {"/anthropic//V1/Messages/", "{'model':'m'}", "model:m", COUNTED},
    {"/v1/%6dessages;x", "{'model':'m'}", "model:m", COUNTED},
    {MESSAGES "/count_tokens", "{'model':'m','messages':[{'content':[" IMAGE "]}]}",
     "model:m fetch:a.test", FREE},
    {MESSAGES "/batches", "{'requests':[{'params':{'model':'a'}},{'params':{'model':'b'}}]}",
     "model:a model:b", UNCOUNTED},
    {"/v1/publishers/anthropic/models/Claude@1:streamRawPredict", "{}", "model:Claude@1", COUNTED},
    {"/v1/publishers/anthropic/models/count-tokens:rawPredict", "{'model':'m'}", "model:m", FREE},
    {ANTHROPIC "/v1/sessions", "{'agent':'agent_1'}", UNREADABLE, UNCOUNTED},
    {ANTHROPIC "/v1/sessions/s/events", "{'events':[{'content':[" IMAGE "]}]}",
     UNREADABLE " fetch:a.test", UNCOUNTED},
    {ANTHROPIC "/v1/sessions/s/archive", "", "", FREE},
    {ANTHROPIC "/v1/agents", "{'model':{'id':'m'},'tools':[{'type':'agent_toolset_20260401'}]}",
     "model:m fetch:?", FREE},
    {ANTHROPIC "/v1/environments", "{'config':{'networking':{'type':'unrestricted'}}}", "fetch:?",
     FREE},
    {"/api" CHAT, "{'models':['a','b']}", "model:a model:b", COUNTED},
    {CHAT, "{'model':'a','fallbacks':['b',{'model':'c'}]}", "model:a model:b model:c", COUNTED},
    {CHAT, "{'models':['b'],'fallbacks':[{'model':'c'}],'model':'a'}", "model:a model:b model:c",
     COUNTED},
    {CHAT, "{'fallbacks':['b'],'messages':[", UNREADABLE " model:b", UNCOUNTED},
    {MESSAGES, "{'model':'a','fallbacks':'default'}", "model:a model:?", COUNTED},
    {MESSAGES, "{'tools':[{'type':'advisor_20260301','model':'b'}]}", "model:? model:b", COUNTED},
    {CHAT, "{'model':'a','plugins':[{'id':'auto-router'}]}", "model:a model:?", COUNTED},
    {CHAT, "{'model':7}", "model:?", COUNTED},
    {CHAT, "{'model':'a\\u0000b'}", "model:?", COUNTED},
    {"/v1/completions", "{'model':'m','prompt':'x'}", "model:m", COUNTED},
    {"/v1/embeddings", "{'input':[[1,2]],'model':'m'}", "model:m", COUNTED},
    {"/v1/images/edits", "{'model':'m','background':'opaque','images':[{'image_url':" URL "}]}",
     "model:m fetch:a.test", COUNTED},
    {"/openai/deployments/Mine/chat/completions?api-version=1", "{}", "model:Mine", COUNTED},
    {"/backend-api/codex/responses", "{'model':'m','background':false}", "model:m", COUNTED},
    {RESPONSES, "{'model':'m','background':true}", "model:m", UNCOUNTED},
    {RESPONSES, "{'prompt':{'id':'p'}}", "model:?", COUNTED},
    {RESPONSES "/compact", "{'model':'m'}", "model:m", COUNTED},
    {RESPONSES "/input_tokens", "{'model':'m'}", "model:m", FREE},
    {"/v1/conversations/c/items", "{'items':[{'content':[{'image_url':" URL "}]}]}", "fetch:a.test",
     FREE},
    {"/v1/containers", "{'network_policy':{'allowed_domains':['a.test'],'type':'allowlist'}}",
     "fetch:a.test", FREE},
    {"/v1/batches", "{'input_file_id':'file-1'}", UNREADABLE, UNCOUNTED},
    {OPENAI "/v1/agents/sessions", "{'agent':{'model':'m'}}", UNREADABLE " model:m", UNCOUNTED},
    {OPENAI "/v1/agents/sessions/s/events", "{}", UNREADABLE, UNCOUNTED},
    {RESPONSES, "{'model':'m','tools':[{'type':'programmatic_tool_calling'}]}", "model:m", COUNTED},
    {OPENAI "/v1/realtime/calls", "v=0", UNREADABLE, UNCOUNTED},
    {OPENAI "/v1/live/sessions", "{}", UNREADABLE, UNCOUNTED},
    {"/v1/threads/t/runs", "{'assistant_id':'a'}", "model:?", UNCOUNTED},
    {"/v1beta/models/m:streamGenerateContent?alt=sse&key=k", "{}", "model:m", COUNTED},
    {GEMINI "?%24alt=json%3Benum-encoding%3Dint", "{'model':'models/m'}", "model:m", COUNTED},
    {GEMINI "?fields=candidates", "{}", "model:m", UNCOUNTED},
    {GEMINI "?%24fields=candidates", "{}", "model:m", UNCOUNTED},
    {GEMINI "?alt=proto", "{}", "model:m", UNCOUNTED},
    {GEMINI "?tools.urlContext=", "{}", "model:m " UNREADABLE, UNCOUNTED},
    {"/v1beta/tunedModels/t:generateContent", "{'model':'m'}", "model:? model:m", COUNTED},
    {"/v1beta/models/a/models/b:generateContent", "{}", "model:?", COUNTED},
    {"/v1beta/models/m:countTokens", "{'generateContentRequest':{'tools':[{'urlContext':{}}]}}",
     "model:m fetch:?", FREE},
    {"/v1internal:streamGenerateContent?alt=sse",
     "{'model':'m','request':{'tools':[{'urlContext':{}}]}}", "model:m fetch:?", COUNTED},
    {"/v1/projects/p/cachedContents", "{'model':'projects/p/publishers/google/models/m'}",
     "model:m", COUNTED},
    {GOOGLE "/v1/interactions", "{'model':'m','input':[{'uri':" URL ",'type':'image'}]}",
     "model:m fetch:a.test", COUNTED},
    {"/v1/publishers/google/models/m:predict", "{'parameters':{'storageUri':'gs://b/o'}}",
     "model:m fetch:?", COUNTED},
    {GOOGLE "/v1beta/files:register", "{'uris':['gs://b/o']}", "fetch:b.storage.googleapis.com",
     FREE},
    {GOOGLE "/v1beta/triggers", "{'interaction':{'agent':'a'}}", UNREADABLE, UNCOUNTED},
    {"/v1beta/interactions", "{'agent':'research','input':'x'}", UNREADABLE, UNCOUNTED},
    {CHAT, "{'model':'m','agent':'build','environment':'test'}", "model:m", COUNTED},
    {"/v1beta/models/m:batchGenerateContent", "{'batch':{'input_config':{'file_name':'f'}}}",
     "model:m fetch:?", UNCOUNTED},
    {"/v1beta/models/m:batchGenerateContent",
     "{'batch':{'inputConfig':{'requests':{'requests':[{'request':{'model':'b'}}]}}}}",
     "model:m model:b", UNCOUNTED},
    {"/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent", "", UNREADABLE,
     UNCOUNTED},
    {"/model/us.Claude-v1%3A0/converse-stream", "{}", "model:us.Claude-v1:0", COUNTED},
    {"/model/arn%3Aaws%3Abedrock%3Ar%3A%3Afoundation-model%2FM/invoke",
     "{'messages':[{'content':[" IMAGE "]}]}",
     "model:arn:aws:bedrock:r::foundation-model/M fetch:a.test", COUNTED},
    {"/model/m/invoke", "{'mediaSource':" S3 "}", "model:m fetch:b.s3.amazonaws.com", COUNTED},
    {"/model/m/invoke", "{'image':{'mediaSource':" S3 "}}", "model:m fetch:b.s3.amazonaws.com",
     COUNTED},
    {"/model/m/invoke", "{'singleEmbeddingParams':{'text':{'source':" S3 "}}}",
     "model:m fetch:b.s3.amazonaws.com", COUNTED},
    {"/model/a%252Fb/invoke-with-response-stream", "{}", "model:?", COUNTED},
    {"/model/m/count-tokens", "{}", "model:m", FREE},
};

static void routes_give_the_model_and_the_kind_of_call(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        sample_expect(post(routes[i].url, routes[i].body), routes[i].actions);
        struct model_call call = call_of(post(routes[i].url, routes[i].body));
        if (call.is_call != (routes[i].kind != FREE) ||
            call.is_uncountable != (routes[i].kind == UNCOUNTED))
            fail_msg("%s %s is another kind of call", routes[i].url, routes[i].body);
    }
    assert_true(
        call_of((struct sample){.url = GEMINI, "X-Goog-FieldMask: a", "{}"}).is_uncountable);
    assert_true(call_of(handshake(OPENAI "/v1/live/sessions")).is_uncountable);
}

static void another_providers_header_gives_no_milder_route(void **state)
{
    (void)state;
    const char *header = "anthropic-version: 1";
    sample_expect((struct sample){.url = OPENAI "/v1/agents/sessions", header, "{}"}, UNREADABLE);
    const char *body = json("{'messages':[]}", "");
    assert_true(call_of((struct sample){.url = "/v1/agents/completions", header, body}).is_call);
}

static void a_url_that_the_provider_reads_is_a_fetch(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {IMAGE, "fetch:a.test"},
        {"{'type':'tool_result','content':[" IMAGE "]}", "fetch:a.test"},
        {"{'type':'document','source':{'type':'content','content':[" IMAGE "]}}", "fetch:a.test"},
        {"{'image_url':{'url':'HTTPS:\\/\\/A.test:8443'}}", "fetch:a.test"},
        {"{'\\u0069mage_url':" URL "}", "fetch:a.test"},
        {"{'file_url':" URL "}", "fetch:a.test"},
        {"{'file':{'file_data':" URL "}}", "fetch:a.test"},
        {"{'type':'function_call_output','output':[{'image_url':" URL "}]}", "fetch:a.test"},
        {"{'parts':[{'fileData':{'fileUri':" URL "}}]}", "fetch:a.test"},
        {"{'parts':[{'file_data':{'file_uri':'gs://b/o'}}]}", "fetch:b.storage.googleapis.com"},
        {"{'functionResponse':{'parts':[{'fileData':{'fileUri':" URL "}}]}}", "fetch:a.test"},
        {"{'result':[{'uri':" URL ",'type':'image'}]}", "fetch:a.test"},
        {"{'toolResult':{'content':[{'video':{'source':{'s3Location':{'uri':'s3://b/o'}}}}]}}",
         "fetch:b.s3.amazonaws.com"},
        {"{'document':{'source':{'s3Location':{'uri':'s3://a.test#/o'}}}}", "fetch:?"},
        {"{'image_url':'https://a.test@b.test/'}", "fetch:?"},
        {"{'image_url':' https://a.test/'}", "fetch:?"},
        {"{'image_url':'a.test/x'}", "fetch:?"},
        {"{'image_url':'file:///etc/passwd'}", "fetch:?"},
        {"{'fileData':{'fileUri':'" GOOGLE "/v1beta/files/../x'}}",
         "fetch:generativelanguage.googleapis.com"},
    };
    expect_rows(CHAT, "{'model':'m','messages':[{'content':[@@]}]}", rows, COUNT_OF(rows));
    expect_rows(RESPONSES, "{'model':'m','input':[@@]}", rows, COUNT_OF(rows));
    expect_rows(RESPONSES, "{'model':'m','prompt':{'variables':{'v':@@}}}", rows, COUNT_OF(rows));
    expect_rows(GEMINI, "{'system_instruction':@@}", rows, COUNT_OF(rows));
}

static void a_url_in_the_history_is_none(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"{'type':'text','text':" URL ",'citations':[{'url':" URL "}]}", ""},
        {"{'type':'tool_use','input':{'image_url':" URL ",'content':[" IMAGE "],'a':1,'a':2}}", ""},
        {"{'type':'web_search_tool_result','content':[{'url':" URL "}]}", ""},
        {"{'type':'web_fetch_tool_result','content':{'url':" URL ",'content':{'source':{'data':" URL
         "}}}}",
         ""},
        {"{'type':'search_result','source':" URL "}", ""},
        {"{'type':'web_search_call','action':{'type':'open_page','url':" URL "}}", ""},
        {"{'type':'function_call_output','output':" URL "}", ""},
        {"{'type':'mcp_list_tools','tools':[{'input_schema':{},'name':'f'}]}", ""},
        {"{'functionCall':{'args':{'fileData':{'fileUri':" URL "}}}}", ""},
        {"{'functionResponse':{'response':{'parts':[{'image_url':" URL "}]}}}", ""},
        {"{'result':{'Type':'page','type':'link','URI':" URL "}}", ""},
        {"{'toolResult':{'content':[{'json':{'image_url':" URL "}}]}}", ""},
        {"{'image_url':{'url':'data:image/png;base64,AAAA'}}", ""},
        {"{'image_url':null,'images':['/9j/4AAQ+w=='],'file':{'file_id':'file-1'}}", ""},
        {"{'fileData':{'fileUri':'" GOOGLE "/v1beta/files/abc-1'}}", ""},
    };
    expect_rows(MESSAGES, "{'model':'m','messages':[{'content':[@@]}]}", rows, COUNT_OF(rows));
}

static void tools_reach_their_hosts_or_any(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"{'description':" URL ",'input_schema':{'url':" URL "},'name':'WebFetch'}", ""},
        {"{'type':null,'name':'f'},{},{'function':{}},{'type':'bash_20990101'}", ""},
        {"{'type':'function','parameters':{'allowed_domains':['a.test']}}", ""},
        {"{'allowed_domains':['a.test'],'type':'web_search_2025_08_26'},{'name':'f'}", ""},
        {"{'type':'namespace','tools':[{'type':'custom'}]},{'type':'tool_search'}", ""},
        {"{'functionDeclarations':[]},{'google_search':{},'codeExecution':{},'urlContext':null}",
         ""},
        {"{'toolSpec':{}},{'cachePoint':{}},{'systemTool':{'name':'nova_grounding'}}", ""},
        {"{'type':'shell','environment':{'network_policy':{'type':'disabled'}}}", ""},
        {"{'allowed_domains':['a.test','b.test/docs'],'type':'web_fetch_20250910'}",
         "fetch:a.test fetch:b.test"},
        {"{'allowed_domains':['a.test'],'tools':[{'type':'function'}],'type':'web_fetch'}",
         "fetch:a.test"},
        {"{'type':'web_fetch_20250910','blocked_domains':['a.test']}", "fetch:?"},
        {"{'type':'web_fetch_20250910','allowed_domains':[]}", "fetch:?"},
        {"{'type':'web_fetch_20250910','allowed_domains':['*.a.test']}", "fetch:?"},
        {"{'type':'web_fetch','parameters':{'allowed_domains':['a.test']}}",
         "fetch:a.test fetch:?"},
        {"{'type':'openrouter:web_fetch','parameters':{'allowed_domains':['a.test']}}",
         "fetch:a.test"},
        {"{'server_url':" URL ",'type':'mcp'}", "fetch:a.test"},
        {"{'type':'mcp','server_url':'name'}", "fetch:?"},
        {"{'type':'mcp','server_label':'earlier'}", "fetch:?"},
        {"{'type':'mcp','connector_id':'mail','server_url':" URL "}", "fetch:? fetch:a.test"},
        {"{'type':'mcp_server','url':" URL "}", "fetch:a.test"},
        {"{'mcp_servers':[{'streamableHttpTransport':{'url':" URL "}}]}", "fetch:a.test"},
        {"{'mcpServers':[{'otherTransport':{'url':" URL "}}]}", "fetch:?"},
        {"{'type':'code_interpreter','container':{'network_policy':{'type':'allowlist',"
         "'allowed_domains':['a.test']}}}",
         "fetch:a.test"},
        {"{'type':'shell','environment':{'network_policy':{'type':'open'}}}", "fetch:?"},
        {"{'type':'namespace','tools':[{'type':'teleport'}]}", "fetch:?"},
        {"{'type':'web_search_and_fetch'}", "fetch:?"},
        {"{'type':'bash_2'}", "fetch:?"},
        {"{'type':['function']}", "fetch:?"},
        {"'url_context'", "fetch:?"},
        {"{'name':'f','url_context':{}}", "fetch:?"},
        {"{'googleSearch':{},'teleport':{}}", "fetch:?"},
        {"{'retrieval':{'externalApi':{}}}", "fetch:?"},
        {"{'systemTool':{'name':'teleport'}}", "fetch:?"},
        {"{'tools':{'tools':{'tools':{'tools':{'tools':{'tools':{'tools':{'tools':{}}}}}}}}}",
         "fetch:?"},
    };
    expect_rows(MESSAGES, "{'model':'m','tools':[@@]}", rows, COUNT_OF(rows));
    expect_rows(RESPONSES, "{'model':'m','input':[{'tools':[@@]}]}", rows, COUNT_OF(rows));
    expect_rows(CONVERSE, "{'toolConfig':{'tools':[@@]}}", rows, COUNT_OF(rows));
    static const struct row others[] = {
        {"'mcp_servers':[{'url':" URL ",'type':'url'}]", "fetch:a.test"},
        {"'plugins':[{'id':'web'},{'id':'file-parser'}],'web_search_options':{}", ""},
        {"'plugins':[{'id':'web-fetch'}]", "fetch:?"},
        {"'data_sources':[{'parameters':{'endpoint':" URL "}}]", "fetch:a.test"},
        {"'webhook_config':{'uris':[" URL "]}", "fetch:a.test"},
        {"'api_base':" URL, "fetch:a.test"},
    };
    expect_rows(CHAT, "{'model':'m',@@}", others, COUNT_OF(others));
}

static void a_fetch_keeps_its_url_and_its_use(void **state)
{
    (void)state;
    struct sample_run run;
    sample_inspect(&run, post(MESSAGES, "{'image':'https://a.test/x?q','model':'m','mcp_servers':["
                                        "{'url':'https://b.test/mcp'}],'network_policy':{"
                                        "'allowed_domains':['c.test']}}"));
    assert_string_equal(sample_actions(&run), "fetch:a.test model:m fetch:b.test fetch:c.test");
    const struct action *found = run.inspection.actions.items;
    assert_string_equal(found[0].url, "https://a.test/x");
    assert_int_equal(found[0].use, FETCH_READS);
    assert_string_equal(found[2].url, "https://b.test/mcp");
    assert_int_equal(found[2].use, FETCH_CALLS);
    assert_null(found[3].url);
    assert_int_equal(found[3].use, FETCH_CALLS);
    sample_release(&run);
}

static const char *repeated(char c, size_t count)
{
    static char text[1 << 20];
    memset(text, c, count);
    text[count] = '\0';
    return text;
}

static void what_is_cut_short_is_not_trusted(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"{'model':'m','image':'https://a.test/?@@'}", "model:m fetch:a.test"},
        {"{'model':'m','image':'https://a.test/@@'}", "model:m fetch:a.test"},
        {"{'model':'m','image':'https://a.test:@@443@b.test/'}", "model:m fetch:?"},
        {"{'model':'m@@'}", "model:?"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        sample_expect((struct sample){.url = CHAT, .body = json(rows[i].text, repeated('0', 3000))},
                      rows[i].fetches);
    /* What is kept of this one is a whole URL, with the port 1. */
    const size_t zeros = 2 * ACTION_URL_MAX - strlen("https://a.test:1");
    const char *body =
        json("{'model':'m','image':'https://a.test:@@1@b.test/'}", repeated('0', zeros));
    sample_expect((struct sample){.url = CHAT, .body = body}, "model:m fetch:?");
}

static void what_servers_read_apart_is_unreadable(void **state)
{
    (void)state;
    static const char *const bodies[] = {
        "{'model':'m','model':'m'}",
        "{'model':'m','Tools':[]}",
        "{'model':'m','mcp-servers':[]}",
        "{'model':'m','tools':[{'type':'function','type':'function'}]}",
        "{'model':'m','contents':[{'fileData':{},'file_data':{}}]}",
        "{'model':'m','input':[{'source':{'url\\u0000':''}}]}",
        "{'model':'m'}{}",
        "{'model':'m',}",
        "{'model':'m'",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        sample_expect(post(MESSAGES, bodies[i]), "model:m " UNREADABLE);
    const struct sample samples[] = {
        {.url = MESSAGES, .body = "/**/{}"},
        {.url = MESSAGES, SAMPLE_BYTES("\0{\0}")},
        {.url = MESSAGES, SAMPLE_JSON, "model=m"},
        {.url = MESSAGES, "Content-Type: application/json; charset=utf-7", "{}"},
        {.url = MESSAGES, .body = "", .gives_up = true},
        {.url = "/v1internal:generateContent", .body = "\n\x01m"},
        {.url = "/v1internal:generateContent", "Content-Type: application/x-protobuf", "{}"},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        sample_expect(samples[i], UNREADABLE);
        assert_true(call_of(samples[i]).is_call);
    }
}

static void other_apis_are_of_no_family(void **state)
{
    (void)state;
    const struct sample samples[] = {
        {.url = MESSAGES, .body = "to=1&text=hello"},
        {.url = MESSAGES, "Content-Type: text/plain; charset=koi8-r", "true story"},
        {.url = MESSAGES, SAMPLE_JSON, ""},
        {.url = MESSAGES, SAMPLE_JSON, "{\"image\":{\"url\":\"https://a.test\"},\"n\":1,\"n\":2}"},
        {.url = "/forms/1/responses", SAMPLE_JSON, "{\"response\":{\"input\":1}}"},
        {.url = "/v1/batches", SAMPLE_JSON, "{\"messages\":[]}"},
        {.url = "/v1/sessions", SAMPLE_JSON, "{\"agent\":\"curl\"}"},
        {.url = "/v1/models/m:predict", SAMPLE_JSON, "{\"instances\":[]}"},
        {.url = "//_bulk", .body = "{}\n{}\n"},
        {.url = "//logs%2A/_bulk", .body = "{}\n{}\n"},
        {.url = "/other", SAMPLE_JSON, "{\"model\":\"m\",\"messages\":[]}"},
        {"DELETE", .url = CHAT},
        {"GET", "/socket", .form = INSPECTED_HANDSHAKE},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        sample_expect(samples[i], "");
        struct model_call call = call_of(samples[i]);
        assert_false(call.is_call || call.has_turns || call.input);
    }
    struct sample_run run;
    sample_start(&run, (struct sample){.url = "/v1/orders", .body = "{}", .has_start = true});
    assert_int_equal(run.budget.used, 0);
    sample_release(&run);
    sample_expect((struct sample){.url = "/v1/audio/transcriptions", .body = "--part"}, "model:?");
}

static void a_doubtful_route_hides_no_call(void **state)
{
    (void)state;
    const char *const body = "{'model':'m','messages':[{'content':[" IMAGE "]}]}";
    struct sample sample = post("/other", body);
    sample.headers = "X-Original-URL: /v1/messages";
    sample_expect(sample, "model:? model:m fetch:a.test");
    assert_true(call_of(sample).is_uncountable);
    sample_expect(post("/v1/messages/x/%2e%2e/..", body), "model:? model:m fetch:a.test");
    sample_expect(post("/a/../b", "{'request':{'tools':[{'urlContext':{}}]}}"), UNREADABLE);
    sample_expect(post("/model/a/../b/invoke", "{'inputText':'x'}"), "model:?");
    sample_expect(post("/a/../b", "{/**/}"), UNREADABLE);
    sample_expect(post("/a/../b", "{'name':'x'}"), "");
    assert_true(call_of(handshake("/a/../b")).has_turns);
    sample = post(CHAT, body);
    sample.method = "GET";
    sample_expect(sample, "model:m fetch:a.test");
}

static void under_a_rule_a_call_is_known_by_its_shape(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"{'messages':[{'content':[" IMAGE "]}],'model':'m'}", "fetch:a.test model:m"},
        {"{'model':'m','prompt':'x',}", "model:m " UNREADABLE},
        {"{'model':'Civic','year':2020}", ""},
        {"{'messages':[],'request':{'model':'m'}}", ""},
        {"{'index':{}}\n{'model':'m'}", ""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct sample sample = post("/api/chat", rows[i].text);
        sample.bound = FAMILY_MODELS;
        sample_expect(sample, rows[i].fetches);
        assert_int_equal(call_of(sample).is_call, rows[i].fetches[0] != '\0');
    }
}

static void the_stated_maximum_counts_every_answer(void **state)
{
    (void)state;
    static const struct {
        const char *body;
        uint64_t max;
    } rows[] = {
        {"{'n':3}", 0},
        {"{'max_output_tokens':'inf'}", USAGE_TOKENS_MAX},
        {"{'max_tokens':-1}", 0},
        {"{'max_tokens':10,'max_completion_tokens':2e1,'n':2,'best_of':3}", 60},
        {"{'max_tokens':10,'fallbacks':[{'max_tokens':30}]}", 30},
        {"{'generation_config':{'maxOutputTokens':'100','candidate_count':2}}", 200},
        {"{'inferenceConfig':{'maxTokens':7}}", 7},
        {"{'max_output_tokens':1e999}", USAGE_TOKENS_MAX},
        {"{'max_tokens':4294967296,'n':4294967296}", USAGE_TOKENS_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_int_equal(call_of(post(CHAT, rows[i].body)).output_max, rows[i].max);
}

static void the_estimate_follows_the_text_but_not_the_media(void **state)
{
    (void)state;
    static const struct {
        const char *start;
        char filler;
        uint64_t least, most;
    } rows[] = {
        {"{'messages':[{'content':'", 'A', 100000, 100100},
        {"{'messages':[{'source':{'data':'", ' ', 100000, 100100},
        {"{'messages':[{'source':{'data':'", 'A', 1600, 1700},
        {"{'input':[{'image_url':'data:image/png;base64,", 'A', 1600, 1700},
        {"{'contents':[{'inlineData':{'data':'", 'A', 1600, 1700},
        {"{'messages':oops", 'A', 100000, 100100},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct sample_run run;
        sample_start(&run, post(MESSAGES, ""));
        inspection_feed(&run.inspection, slice_of(json(rows[i].start, "")));
        assert_true(run.inspection.call.is_call);
        size_t used = run.budget.used;
        inspection_feed(&run.inspection, slice_of(repeated(rows[i].filler, 300000)));
        assert_in_range(run.inspection.call.input, rows[i].least, rows[i].most);
        assert_in_range(run.budget.used, used, used + JSON_STREAM_KEEP_USUAL);
        sample_release(&run);
    }
}

static void a_turn_is_a_call_once_its_value_closes(void **state)
{
    (void)state;
    struct model_call call = call_of(handshake(RESPONSES));
    assert_true(call.has_turns && !call.is_call && !call.is_uncountable);
    sample_expect(handshake(RESPONSES), "");

    struct sample_run run;
    sample_start(&run, message(RESPONSES, ""));
    inspection_feed(&run.inspection,
                    slice_of(json("{'type':'response.create','stream_id':'s'", "")));
    assert_false(run.inspection.call.is_call);
    inspection_feed(&run.inspection, SLICE("}"));
    assert_true(run.inspection.call.is_call);
    assert_int_equal(run.inspection.call.stream_hash, slice_hash(SLICE("s")));
    assert_string_equal(sample_actions(&run), "model:?");
    sample_release(&run);

    static const struct {
        const char *text, *actions;
        bool is_call;
    } rows[] = {
        {"{'model':'m','tools':[{'type':'mcp'}],'type':'response.create'}", "model:m fetch:?",
         true},
        {"{'type':'response.cancel','Type':'response.create'}", UNREADABLE, true},
        {"{'type':'response.create',", UNREADABLE, true},
        {"{'type':'response.cancel','item':{'type':'response.create'}}", "", false},
        {"{'type':'response.inject','input':[{'image_url':" URL "}]}", "fetch:a.test", false},
        {"ping", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        sample_expect(message(RESPONSES, rows[i].text), rows[i].actions);
        assert_int_equal(call_of(message(RESPONSES, rows[i].text)).is_call, rows[i].is_call);
    }
}

static void a_realtime_socket_is_one_call_whose_messages_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *url, *opening, *text, *actions;
    } rows[] = {
        {"/v1/realtime?model=a%2Db", "model:a-b",
         "{'type':'response.create','response':{'tools':[{'type':'mcp','server_url':" URL "}]}}",
         "fetch:a.test"},
        {"/v1/realtime?call_id=1", "model:?", "{'session':{'model':'m'}}", "model:m"},
        {"/openai/realtime?deployment=d", "model:d", "{'item':{'content':[{'image_url':" URL "}]}}",
         "fetch:a.test"},
        {"//ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent?key=k", "",
         "{'setup':{'model':'models/m','tools':[{'urlContext':{}}]}}", "model:m fetch:?"},
        {"/ws/google.cloud.aiplatform.v1.LlmBidiService/BidiGenerateContent", "", "\n\x01m",
         UNREADABLE},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct model_call call = call_of(handshake(rows[i].url));
        assert_true(call.has_turns && call.is_call && call.is_uncountable);
        sample_expect(handshake(rows[i].url), rows[i].opening);
        sample_expect(message(rows[i].url, rows[i].text), rows[i].actions);
        assert_false(call_of(message(rows[i].url, rows[i].text)).is_call);
    }
}

/* The second of two rows with one key would never be chosen. */
static void no_two_providers_claim_one_key(void **state)
{
    (void)state;
    model_keys_join();
    for (enum key_place place = 0; place < KEY_PLACES; place++) {
        assert_non_null(model_keys[place][0].key);
        for (const struct json_node *a = model_keys[place]; a->key; a++) {
            for (const struct json_node *b = model_keys[place]; b->key; b++) {
                if (a != b && (!strcmp(a->key, b->key) || (a->alias && !strcmp(a->alias, b->key))))
                    fail_msg("%s is listed twice", b->key);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routes_give_the_model_and_the_kind_of_call),
        cmocka_unit_test(another_providers_header_gives_no_milder_route),
        cmocka_unit_test(a_url_that_the_provider_reads_is_a_fetch),
        cmocka_unit_test(a_url_in_the_history_is_none),
        cmocka_unit_test(tools_reach_their_hosts_or_any),
        cmocka_unit_test(a_fetch_keeps_its_url_and_its_use),
        cmocka_unit_test(what_is_cut_short_is_not_trusted),
        cmocka_unit_test(what_servers_read_apart_is_unreadable),
        cmocka_unit_test(other_apis_are_of_no_family),
        cmocka_unit_test(a_doubtful_route_hides_no_call),
        cmocka_unit_test(under_a_rule_a_call_is_known_by_its_shape),
        cmocka_unit_test(the_stated_maximum_counts_every_answer),
        cmocka_unit_test(the_estimate_follows_the_text_but_not_the_media),
        cmocka_unit_test(a_turn_is_a_call_once_its_value_closes),
        cmocka_unit_test(a_realtime_socket_is_one_call_whose_messages_are_read),
        cmocka_unit_test(no_two_providers_claim_one_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
