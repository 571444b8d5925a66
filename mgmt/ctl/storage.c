/* The commands on a node's files. */
#include "mgmt/ctl/ctl.h"
#include "store/backup/backup_writer.h"
#include "store/disk/system_disk.h"

enum { MEGABYTE = 1000 * 1000 };

struct backup_download {
    struct download download;
    struct invocation *run;
    struct backup_writer writer;
};

static _Noreturn void fail_backup(struct backup_download *backup, const char *cause)
{
    backup_writer_close(&backup->writer);
    fail(backup->run, EX_CANTCREAT, "cannot back up into %s: %s", backup->run->arguments[0], cause);
}

static void take_backup(struct download *download, struct bytes data)
{
    struct backup_download *backup = CONTAINER_OF(download, struct backup_download, download);
    struct error err;
    if (!backup_writer_feed(&backup->writer, data, &err))
        fail_backup(backup, err.text);
}

static void print_backup(struct invocation *run, const struct backup_writer *writer)
{
    json_t *absent = json_array();
    for (struct bytes rest = buffer_bytes(&writer->absent_queues); rest.size;)
        json_array_append_new(absent, document_text(bytes_take_word(&rest, '\n')));
    json_t *result = retain_json(run, json_pack("{so}", "queues_on_other_nodes", absent));
    document_set_count(result, "bytes", writer->total_size);
    document_set_count(result, "copied_bytes", writer->received_size);
    if (print_if_structured(run, result))
        return;
    printf("Backed up %" PRIu64 " bytes, of which %" PRIu64 " were copied now\n", writer->total_size,
           writer->received_size);
    if (json_array_size(absent))
        printf("This node has no copy of these queues, so the backup lacks their messages:\n%.*s",
               BYTES_ARGS(buffer_bytes(&writer->absent_queues)));
}

void run_backup(struct invocation *run)
{
    uint64_t rate = number_of(run, option_text(run, "rate"), "the rate");
    struct backup_download backup = {.download = {take_backup, MIN(rate, MEGABYTE) * MEGABYTE}, .run = run};
    struct system_disk disk;
    struct buffer inventory = {0};
    struct error err;
    /* A node collects the whole answer to a request that it passes on. */
    if (run->options[OPTION_NODE] && !run->options[OPTION_URL] && !node_is_local(run))
        fail(run, EX_UNAVAILABLE, "a backup cannot pass through another node; run it on that node, or use --url");
    node_state(run, true);
    print_banner(run, run->command->banner);
    if (!system_disk_open(&disk, run->arguments[0], &err))
        fail(run, EX_CANTCREAT, "%s",
             err.code == ERROR_CONFLICT ? "a broker or a backup uses that directory" : err.text);
    if (!backup_writer_open(&backup.writer, &disk.disk, &inventory, &err))
        fail_backup(&backup, err.text);
    size_t size = inventory.size;
    struct bytes body = {(const uint8_t *)retain_buffer(run, &inventory), size};
    check_answer(run, request_download(run, run->command->request, body, &backup.download));
    if (!backup.writer.is_finished)
        fail_backup(&backup, "the broker's answer ends early");
    print_backup(run, &backup.writer);
    backup_writer_close(&backup.writer);
    system_disk_close(&disk);
}

void run_scrub(struct invocation *run)
{
    const json_t *found = request(run, run->command->request, NULL, NULL).body;
    long long damaged = number_at(found, "damaged_segments"), repaired = number_at(found, "repaired_segments");
    if (!print_if_structured(run, found))
        printf("Read %lld bytes: %lld segments were damaged, and %lld were repaired\n", number_at(found, "bytes"),
               damaged, repaired);
    if (number_at(found, "unacknowledged_losses"))
        fail(run, EX_DATAERR, "damage has cost messages; see list_damage");
    if (repaired < damaged)
        fail(run, EX_DATAERR, "some damage is not repaired yet; see the node's log");
}

void run_restore_stream(struct invocation *run)
{
    const char *id = option_text(run, "id");
    struct buffer body = {0};
    document_write(&body, retain_json(run, json_pack("{so}", "id", document_text(bytes_of(id ? id : "")))));
    struct response answer =
        request_raw(run, expand_target(run, run->command->request), NULL, bytes_of(retain_buffer(run, &body)));
    const json_t *choices = json_object_get(answer.body, "streams");
    if (choices) {
        /* The argument is the stream's name, and not a column. */
        run->argument_count = 0;
        print_rows(run, choices);
        fail(run, EX_DATAERR, "%s, with --id", text_at(answer.body, "reason"));
    }
    /* The usual message, that the stream does not exist, would not say where it was looked for. */
    if (text_is(answer.body, "error", "not_found"))
        fail(run, EX_DATAERR, "%s", text_at(answer.body, "reason"));
    check_answer(run, answer);
    bool takes_ownership = option_text(run, "take-ownership");
    if (takes_ownership)
        request(run, TAKE_OWNERSHIP_REQUEST, NULL, TAKE_OWNERSHIP_BODY);
    if (print_if_structured(run, answer.body))
        return;
    printf("Restored the offsets from %lld to before %lld, as uploaded at %s\n", number_at(answer.body, "first_offset"),
           number_at(answer.body, "next_offset"), text_at(answer.body, "uploaded_at"));
    if (*text_at(answer.body, "warning"))
        printf("Warning: %s\n", text_at(answer.body, "warning"));
    if (!json_is_true(json_object_get(answer.body, "tiered")))
        puts("No argument or policy tiers the stream here, so new messages are not uploaded");
    if (!takes_ownership)
        puts("Its objects are never deleted until take_stream_ownership; run that once the old cluster is gone for "
             "good");
}
