/* The topic exchange: keys are words between dots, and in a binding "*" stands for one word and "#" for any number.
 *
 * The patterns form a trie, which is run as an automaton: the set of nodes that fit the words so far advances one word
 * at a time. No node is in a set twice, so a key costs at most its words times the nodes, however "#" is used.
 *
 * MQTT's topics are words between slashes, and a word may hold a dot. Its subscriptions therefore have their own trie,
 * in which a message from MQTT is matched by its topic. */
#include "core/message/mqtt.h"
#include "exchange/exchange_type.h"

enum { CACHE_LINE = 64 };

/* There may be more leaves than the processor's cache holds, so all that a search reads of one is on one line. */
struct node {
    struct node *parent;
    uint64_t search;            /* For a "#" node: the last search that entered it. */
    struct list bindings;       /* The bindings whose pattern ends here. */
    struct hash_table children; /* By literal word. */
    struct node *one;           /* The child for "*". */

    _Alignas(CACHE_LINE) struct node *any; /* The child for "#". */
    struct destination *only;              /* The destination, if the node has exactly one binding. */
    struct hash_link by_word;
    uint8_t word[];
};

struct nodes {
    struct node **items;
    size_t count;
};

struct trie {
    struct node *root;
    size_t node_count;
    uint64_t searches;
    struct node **room; /* Memory for the node sets of a search. */
    size_t capacity;    /* The capacity of each set; at least `node_count`. */
};

struct topic_index {
    struct trie keys, filters;
    struct trie dotted; /* The filters with dots again, by their keys, for messages from other protocols. */
};

/* The `group` of a binding that is in two tries. */
struct dotted_binding {
    struct node *in_filters;
    struct binding_record record;
};

enum { SET_COUNT = 3 };

/* A "#" node that is entered fits whatever follows, so it stays in `lasting`. Others fit for one word. */
struct topic_match {
    uint64_t id;
    struct nodes lasting, current, next;
};

/* The empty key has no words; any other has one more than it has dots. */
struct words {
    struct bytes rest;
    bool more;
    uint8_t separator, wildcard; /* The second stands for one word. */
};

static struct words words_of(struct bytes key)
{
    return (struct words){key, key.size > 0, '.', '*'};
}

static struct words levels_of(struct bytes topic)
{
    return (struct words){topic, true, '/', '+'};
}

static bool next_word(struct words *words, struct bytes *word)
{
    if (!words->more)
        return false;
    size_t size = 0;
    while (size < words->rest.size && words->rest.data[size] != words->separator)
        size++;
    *word = (struct bytes){words->rest.data, size};
    words->more = size < words->rest.size;
    words->rest = bytes_skip(words->rest, size + words->more);
    return true;
}

static void grow_sets(struct trie *trie)
{
    trie->capacity = 2 * trie->node_count;
    free(trie->room);
    trie->room = xmalloc(SET_COUNT * trie->capacity * sizeof *trie->room);
}

static struct node *create_node(struct trie *trie, struct node *parent, struct bytes word)
{
    struct node *node = xaligned_alloc(CACHE_LINE, MAX(sizeof *node, offsetof(struct node, word) + word.size));
    *node = (struct node){.parent = parent};
    list_init(&node->bindings);
    put_bytes(node->word, word);
    if (++trie->node_count > trie->capacity)
        grow_sets(trie);
    return node;
}

static struct node *ensure_child(struct trie *trie, struct node *node, struct bytes word, uint8_t one)
{
    if (word.size == 1 && (word.data[0] == one || word.data[0] == '#')) {
        struct node **wildcard = word.data[0] == one ? &node->one : &node->any;
        if (!*wildcard)
            *wildcard = create_node(trie, node, word);
        return *wildcard;
    }
    struct node *child = HASH_FIND(&node->children, word, struct node, by_word);
    if (!child) {
        child = create_node(trie, node, word);
        hash_add(&node->children, &child->by_word, (struct bytes){child->word, word.size});
    }
    return child;
}

static void note_bindings(struct node *node)
{
    const struct binding_record *first = LIST_FIRST(&node->bindings, struct binding_record, in_group);
    node->only = first && node->bindings.previous == &first->in_group ? first->binding.spec.destination : NULL;
}

static void add_binding(struct trie *trie, struct binding_record *record, struct words words)
{
    if (!trie->root)
        trie->root = create_node(trie, NULL, BYTES(""));
    struct node *node = trie->root;
    for (struct bytes word; next_word(&words, &word);)
        node = ensure_child(trie, node, word, words.wildcard);
    list_add(&node->bindings, &record->in_group);
    note_bindings(node);
    record->group = node;
}

static bool is_unused(const struct node *node)
{
    return list_empty(&node->bindings) && node->children.count == 0 && !node->one && !node->any;
}

static void remove_binding(struct trie *trie, struct binding_record *record)
{
    list_remove(&record->in_group);
    note_bindings(record->group);
    for (struct node *node = record->group, *parent; node->parent && is_unused(node); node = parent) {
        parent = node->parent;
        if (parent->one == node)
            parent->one = NULL;
        else if (parent->any == node)
            parent->any = NULL;
        else
            hash_remove(&parent->children, &node->by_word);
        free(node);
        trie->node_count--;
    }
}

static struct bytes filter_of(const struct binding_record *record)
{
    return mqtt_binding_filter(record->binding.spec.key, record->binding.spec.arguments);
}

static bool has_dot(struct bytes filter)
{
    return filter.size && memchr(filter.data, '.', filter.size);
}

static void topic_bind(void *index, struct binding_record *record)
{
    struct topic_index *tries = index;
    struct bytes filter = filter_of(record);
    if (filter.size)
        add_binding(&tries->filters, record, levels_of(filter));
    else
        add_binding(&tries->keys, record, words_of(record->binding.spec.key));
    if (!has_dot(filter))
        return;
    struct dotted_binding *second = xcalloc(1, sizeof *second);
    second->in_filters = record->group;
    second->record.binding.spec = record->binding.spec;
    record->group = second;
    add_binding(&tries->dotted, &second->record, words_of(record->binding.spec.key));
}

static void topic_unbind(void *index, struct binding_record *record)
{
    struct topic_index *tries = index;
    struct bytes filter = filter_of(record);
    if (has_dot(filter)) {
        struct dotted_binding *second = record->group;
        remove_binding(&tries->dotted, &second->record);
        record->group = second->in_filters;
        free(second);
    }
    remove_binding(filter.size ? &tries->filters : &tries->keys, record);
}

static void free_trie(struct trie *trie)
{
    free(trie->root);
    free(trie->room);
}

static void topic_free_index(void *index)
{
    struct topic_index *tries = index;
    free_trie(&tries->keys);
    free_trie(&tries->filters);
    free_trie(&tries->dotted);
}

/* "#" also stands for no word, so entering a node enters the chain of "#" nodes below it. */
static inline void enter(struct topic_match *search, struct node *node)
{
    search->next.items[search->next.count++] = node;
    for (node = node->any; node && node->search != search->id; node = node->any) {
        node->search = search->id;
        search->lasting.items[search->lasting.count++] = node;
    }
}

/* `from` is a copy, so "#" nodes that this word enters do not take the same word again. */
static inline void advance(struct topic_match *search, struct nodes from, struct bytes word, uint64_t hash)
{
    for (size_t i = 0; i < from.count; i++) {
        const struct node *node = from.items[i];
        struct hash_link *child = hash_find_hashed(&node->children, word, hash);
        if (child)
            enter(search, CONTAINER_OF(child, struct node, by_word));
        if (node->one)
            enter(search, node->one);
    }
}

static inline void take_next(struct topic_match *search)
{
    struct node **spare = search->current.items;
    search->current = search->next;
    search->next = (struct nodes){spare, 0};
}

static void add_matches(struct router *router, struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++) {
        if (nodes.items[i]->only)
            router_add_match(router, nodes.items[i]->only);
        else
            router_add_matches(router, &nodes.items[i]->bindings);
    }
}

/* With `hides_dollar`, as in MQTT, a first word that begins with "$" matches no wildcard. */
static ALWAYS_INLINE void match(struct trie *trie, struct words words, bool hides_dollar, struct router *router)
{
    struct node *first = trie->root;
    struct bytes word;
    if (hides_dollar && bytes_start_with(words.rest, BYTES("$")) && next_word(&words, &word))
        first = HASH_FIND(&first->children, word, struct node, by_word);
    if (!first)
        return;
    struct topic_match search = {
        .id = ++trie->searches,
        .lasting = {.items = trie->room},
        .current = {.items = trie->room + trie->capacity},
        .next = {.items = trie->room + 2 * trie->capacity},
    };
    enter(&search, first);
    take_next(&search);
    while ((search.current.count || search.lasting.count) && next_word(&words, &word)) {
        uint64_t hash = hash_bytes(word);
        advance(&search, search.lasting, word, hash);
        advance(&search, search.current, word, hash);
        take_next(&search);
    }
    add_matches(router, search.current);
    add_matches(router, search.lasting);
}

static void match_subscriptions(struct trie *trie, struct words words, struct router *router)
{
    if (trie->root)
        match(trie, words, true, router);
}

static void topic_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    struct topic_index *tries = exchange->index;
    for (size_t i = 0; tries->keys.root && i < router->keys.count; i++)
        match(&tries->keys, words_of(router_key(router, i)), false, router);
    for (size_t i = 0; tries->filters.root && i < router->keys.count; i++) {
        struct bytes topic = i == 0 ? mqtt_kept_topic(message) : BYTES("");
        match_subscriptions(&tries->filters, topic.size ? levels_of(topic) : words_of(router_key(router, i)), router);
        if (message_format(message) != FORMAT_MQTT)
            match_subscriptions(&tries->dotted, words_of(router_key(router, i)), router);
    }
}

const struct exchange_type exchange_topic = {
    .name = "topic",
    .index_size = sizeof(struct topic_index),
    .free_index = topic_free_index,
    .bind = topic_bind,
    .unbind = topic_unbind,
    .route = topic_route,
};
