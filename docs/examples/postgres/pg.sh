#!/usr/bin/env bash
# The commands of postgres.toml. A commit is on two of the three nodes, so of any two one has it:
# a node takes over only if it is at least as far along as one other.
set -euo pipefail

for directory in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do PATH=$directory:$PATH; done
export PGUSER=postgres PGDATABASE=postgres PGCONNECT_TIMEOUT=2
cd "$BERTH_VOLUME_PG"

# ask HOST STATEMENT...
ask() {
    local host=$1
    shift
    printf '%s;\n' "$@" | psql --host "$host" --no-psqlrc -Atq --set ON_ERROR_STOP=1
}
here() { ask 127.0.0.1 "$@"; }
primary_answers() { [[ $(ask "$ADDRESS" 'select pg_is_in_recovery()' 2>/dev/null) == f ]]; }

# True of a replica that has replayed all the WAL that it has.
replayed="exists (select from pg_stat_activity where backend_type = 'startup'
    and wait_event in ('RecoveryWalStream', 'RecoveryRetrieveRetryInterval'))"
# The epoch of the last promotion comes first, as a term does in Raft: a former primary may have
# more WAL than its successor.
position="select epoch, pg_last_wal_replay_lsn() - '0/0' from berth_epoch where $replayed"

# Once, on one node.
found() {
    [[ -d data ]] && return
    rm -rf draft
    initdb --pgdata draft --auth scram-sha-256 --encoding UTF8 --pwfile <(echo "$PGPASSWORD")
    printf 'host %s all samenet scram-sha-256\n' all replication >>draft/pg_hba.conf
    cat >>draft/postgresql.conf <<'END'
listen_addresses = '*'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
synchronous_standby_names = 'ANY 1 (replica)'
wal_keep_size = 1GB
wal_receiver_timeout = 3s
wal_retrieve_retry_interval = 200ms
include_if_exists = '../role.conf'
END
    echo 'create table berth_epoch as select 0::bigint as epoch' | postgres --single -D draft
    touch founder
    mv draft data
}

# The old data stays until the new is whole.
clone() {
    rm -rf draft old
    pg_basebackup --host "$ADDRESS" --pgdata draft --checkpoint fast || return 0
    [[ ! -d data ]] || mv data old
    mv draft data
    rm -rf old diverged founder
}

# A replica that cannot follow the primary is restarted, to be cloned.
watch_stream() {
    local stuck=0 query="select pg_is_in_recovery() and $replayed
        and not exists (select from pg_stat_wal_receiver where status = 'streaming')"
    while ((stuck < 5)); do
        sleep 1
        if [[ $(here "$query" 2>/dev/null) == t ]] && primary_answers; then
            ((stuck += 1))
        else
            stuck=0
        fi
    done
    touch diverged
    kill -INT $$
}

run() {
    touch waiting
    while [[ ! -d data ]] || { [[ -e diverged ]] && primary_answers; }; do
        if primary_answers; then clone; else sleep 0.2; fi
    done
    echo 'default_transaction_read_only = on' >role.conf
    [[ -e diverged ]] ||
        echo "primary_conninfo = 'host=$ADDRESS application_name=replica'" >>role.conf
    touch data/standby.signal
    # Its pid is of an earlier PID namespace, which Berth has seen end.
    rm -f data/postmaster.pid waiting
    (watch_stream &)
    exec postgres -D data -c "cluster_name=$BERTH_NODE"
}

# A server that is still recovering answers with 1, and may take as long as it needs.
check() {
    [[ -e waiting ]] || pg_isready --host 127.0.0.1 --quiet || (($? == 1))
}

# position_of HOST [CONDITION]
position_of() {
    until ask "$1" "$position and ${2:-true}" 2>/dev/null | grep .; do sleep 0.05; done
}

eligible() {
    [[ -e waiting ]] && echo 'this node has no usable copy yet' >&2 && exit 1
    # The old primary may still be writing during the early vetting, and is gone by the final one.
    [[ $BERTH_VETTING == early || -e founder ]] && return
    local epoch lsn peer_epoch peer_lsn
    IFS='|' read -r peer_epoch peer_lsn < <(
        for peer in ${PEERS//,/ }; do
            position_of "$peer" "current_setting('cluster_name') <> '$BERTH_NODE'" &
        done
    )
    IFS='|' read -r epoch lsn < <(position_of 127.0.0.1)
    echo "this node is at $epoch:$lsn, and another at $peer_epoch:$peer_lsn"
    ((epoch > peer_epoch || (epoch == peer_epoch && lsn >= peer_lsn)))
}

# Clients may write only once a replica has the new epoch.
promote() {
    until here 'select' &>/dev/null; do sleep 0.05; done
    touch diverged
    rm -f founder
    sync .
    here 'select pg_promote()' 'set synchronous_commit = remote_apply' 'begin read write' \
        "update berth_epoch set epoch = $BERTH_EPOCH" commit
    rm diverged
    : >role.conf
    here 'select pg_reload_conf()'
}

case $1 in
found) found ;;
run) run ;;
check) check ;;
eligible) eligible ;;
promote) promote ;;
esac
