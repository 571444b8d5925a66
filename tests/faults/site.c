#include "faults/site.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

/* Takes over the commands, one to a line. */
static void run_ip(char *commands)
{
    FILE *ip = popen("ip -batch -", "w"); /* NOLINT(cert-env33-c): a fixed command. */
    cr_assert(ip && fputs(commands, ip) >= 0 && pclose(ip) == 0, "ip has failed at:\n%s", commands);
    free(commands);
}

static void enter(int namespace)
{
    cr_assert_eq(setns(namespace, CLONE_NEWNET), 0);
}

/* Left open for `ip` to inherit. */
static int open_current_namespace(void)
{
    int namespace = open("/proc/thread-self/ns/net", O_RDONLY);
    cr_assert_geq(namespace, 0);
    return namespace;
}

static void add_namespace(struct site *site, unsigned node)
{
    cr_assert_eq(unshare(CLONE_NEWNET), 0, "this test needs the right to make network namespaces");
    site->namespaces[node] = open_current_namespace();
    run_ip(xformat("link set lo up\nlink add eth0 type veth peer name port%u netns /proc/self/fd/%d\n"
                   "address add 10.0.0.%u/24 dev eth0\nlink set eth0 up\n",
                   node, site->own_namespace, node + 1));
    enter(site->own_namespace);
    run_ip(xformat("link set port%u master bridge0 up\n", node));
}

static void configure(struct site *site, unsigned node)
{
    struct program *program = &site->programs[node];
    program_init(program);
    const char *path = program_path(program, "secret");
    FILE *secret = fopen(path, "we");
    cr_assert(secret && fputs("the secret of this test's cluster\n", secret) >= 0 && fclose(secret) == 0);
    program_configure(program, "cluster.node_name = node%u\ncluster.secret_file = %s", node, path);
    for (unsigned peer = 0; peer < SITE_NODES; peer++)
        program_configure(program, "cluster.peers.%u = 10.0.0.%u", peer, peer + 1);
}

void site_init(struct site *site)
{
    site->own_namespace = open_current_namespace();
    run_ip(xstrdup("link add bridge0 up type bridge\n"));
    for (unsigned node = 0; node < SITE_NODES; node++) {
        add_namespace(site, node);
        configure(site, node);
    }
}

void site_free(struct site *site)
{
    for (unsigned node = 0; node < SITE_NODES; node++) {
        program_free(&site->programs[node]);
        run_ip(xformat("link delete port%u\n", node));
        close(site->namespaces[node]);
    }
    run_ip(xstrdup("link delete bridge0\n"));
    close(site->own_namespace);
}

void site_launch(struct site *site, unsigned node)
{
    enter(site->namespaces[node]);
    program_launch(&site->programs[node]);
    enter(site->own_namespace);
}

void site_connect(struct site *site, unsigned node, struct peer *peer)
{
    enter(site->namespaces[node]);
    peer_open(peer, &site->programs[node]);
    enter(site->own_namespace);
}

void site_cut(unsigned node, bool cut)
{
    run_ip(cut ? xformat("link set port%u nomaster\n", node) : xformat("link set port%u master bridge0\n", node));
}

void site_cut_others(unsigned node, bool cut)
{
    for (unsigned other = 0; other < SITE_NODES; other++)
        if (other != node)
            run_ip(xformat("link set port%u type bridge_slave isolated %s\n", other, cut ? "on" : "off"));
}
