#include "proxy/action/graphql_refs.h"

#include "proxy/action/forge_routes.h"

enum {
    /* Of one request, since each is a search of all its values. */
    CHANGES_MAX = 64
};

static const struct graphql_ref_mutation {
    const char *field;
    enum action_kind kind;
    enum ref_spelling spelling;
    const char *name;   /* the path to the ref's name, from the arguments or from each element */
    const char *id;     /* the path to an opaque id, which a server would take in its place */
    const char *list;   /* the path to several changes */
    const char *target; /* the path to the new commit. All zeros delete the ref */
    const char *needs;  /* the path to an argument without which no ref changes */
} mutations[] = {
    /* GitHub */
    {"createCommitOnBranch", ACTION_PUSH, REF_BRANCH, .name = "input.branch.branchName",
     .id = "input.branch.id"},
    {"createRef", ACTION_PUSH, REF_WHOLE, .name = "input.name"},
    {"createLinkedBranch", ACTION_PUSH, REF_BRANCH, .name = "input.name"},
    {"mergeBranch", ACTION_PUSH, REF_BRANCH, .name = "input.base"},
    {"updateRefs", ACTION_PUSH, REF_WHOLE, .name = "name", .list = "input.refUpdates",
     .target = "afterOid"},
    {"updateRef", .kind = ACTION_PUSH},
    {"deleteRef", .kind = ACTION_DELETE},
    {"mergePullRequest", .kind = ACTION_PUSH},
    {"enablePullRequestAutoMerge", .kind = ACTION_PUSH},
    {"enqueuePullRequest", .kind = ACTION_PUSH},
    {"updatePullRequestBranch", .kind = ACTION_PUSH},
    {"revertPullRequest", .kind = ACTION_PUSH},
    {"createDeployment", .kind = ACTION_PUSH}, /* by default it merges into the ref */

    /* GitLab */
    {"commitCreate", ACTION_PUSH, REF_BRANCH, .name = "input.branch"},
    {"createBranch", ACTION_PUSH, REF_BRANCH, .name = "input.name"},
    {"branchDelete", ACTION_DELETE, REF_BRANCH, .name = "input.name"},
    {"tagCreate", ACTION_PUSH, REF_TAG, .name = "input.name"},
    {"tagDelete", ACTION_DELETE, REF_TAG, .name = "input.name"},
    {"releaseCreate", ACTION_PUSH, REF_TAG, .name = "input.tagName"},
    {"projectSyncFork", ACTION_PUSH, REF_BRANCH, .name = "input.targetBranch"},
    {"mergeRequestAccept", .kind = ACTION_PUSH},
    {"createNote", ACTION_PUSH, .needs = "input.mergeRequestDiffHeadSha"}, /* it may say /merge */
    /* These rewrite history. */
    {"projectBlobsRemove", .kind = ACTION_PUSH},
    {"projectTextReplace", .kind = ACTION_PUSH},
    /* These commit to a branch that the server names. */
    {"configureSast", .kind = ACTION_PUSH},
    {"configureSastIac", .kind = ACTION_PUSH},
    {"configureSecretDetection", .kind = ACTION_PUSH},
    {"configureContainerScanning", .kind = ACTION_PUSH},
    {"configureDependencyScanning", .kind = ACTION_PUSH},
};

const struct json_node graphql_ref_keys[] = {
    {"input", .members = graphql_ref_keys},
    {"branch", .members = graphql_ref_keys},
    {"refUpdates", .members = graphql_ref_keys},
    {.key = "afterOid"},
    {.key = "base"},
    {.key = "branchName"},
    {.key = "id"},
    {.key = "mergeRequestDiffHeadSha"},
    {.key = "name"},
    {.key = "tagName"},
    {.key = "targetBranch"},
    {0},
};

static const struct graphql_ref_mutation *find_mutation(struct slice field)
{
    for (size_t i = 0; i < COUNT_OF(mutations); i++) {
        if (slice_equal(field, slice_of(mutations[i].field)))
            return &mutations[i];
    }
    return NULL;
}

static bool changes_refs(struct slice field)
{
    return find_mutation(field) != NULL;
}

const struct graphql_choice graphql_ref_choice = {changes_refs, graphql_ref_keys};

/* Empty unless it is a string, and too short to have been cut. */
static struct slice find_text(const struct graphql_values *values, struct graphql_value object,
                              const char *path)
{
    struct graphql_value value = graphql_values_find(values, object, path);
    return value.kind == GRAPHQL_VALUE_STRING && value.text.length <= ACTION_NAME_MAX ? value.text
                                                                                      : SLICE("");
}

static bool has(const struct graphql_values *values, struct graphql_value object, const char *path)
{
    enum graphql_value_kind kind = graphql_values_find(values, object, path).kind;
    return kind != GRAPHQL_VALUE_ABSENT && kind != GRAPHQL_VALUE_NULL;
}

static void add_change(struct actions *actions, const struct graphql_values *values,
                       const struct graphql_ref_mutation *mutation, struct graphql_value object)
{
    enum action_kind kind = mutation->kind;
    if (mutation->needs && !has(values, object, mutation->needs))
        return;
    if (mutation->target) {
        struct slice target = find_text(values, object, mutation->target);
        if (!target.length) {
            actions_add_unreadable(actions, FAMILY_REFS);
            return;
        }
        kind = target.data[0] == '0' && slice_repeats_one_byte(target) ? ACTION_DELETE : kind;
    }
    struct slice name = find_text(values, object, mutation->name);
    if (!name.length || (mutation->id && has(values, object, mutation->id)))
        actions_add_unknown(actions, kind);
    else
        forge_add_ref(actions, kind, mutation->spelling, name);
}

/* Counts its changes, and counts none as one. It stops once there are too many. */
static void add_mutation(struct actions *actions, const struct graphql_values *values,
                         struct graphql_value field, size_t *count)
{
    const struct graphql_ref_mutation *mutation = find_mutation(field.key);
    struct graphql_value changes = graphql_values_find(values, field, mutation->list);
    *count += changes.kind != GRAPHQL_VALUE_LIST || !changes.inside.length;
    /* Where a list is wanted, one value stands for a list of itself. */
    if (changes.kind != GRAPHQL_VALUE_LIST) {
        add_change(actions, values, mutation, changes);
        return;
    }
    struct graphql_value change;
    while (graphql_values_next(&changes.inside, &change) && ++*count <= CHANGES_MAX)
        add_change(actions, values, mutation, graphql_values_resolve(values, change));
}

void graphql_refs_add(struct actions *actions, const struct graphql_values *values)
{
    if (!values->has_field)
        return;
    size_t count = 0;
    struct slice rest = values->is_doubtful ? SLICE("") : buffer_view(&values->kept);
    for (struct graphql_value value; count <= CHANGES_MAX && graphql_values_next(&rest, &value);) {
        if (value.kind == GRAPHQL_VALUE_FIELD)
            add_mutation(actions, values, value, &count);
    }
    if (values->is_doubtful || count > CHANGES_MAX)
        actions_add_unreadable(actions, FAMILY_REFS);
}
