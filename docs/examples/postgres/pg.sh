#!/usr/bin/env bash
# The commands of postgres.toml. A commit is on two of the three nodes, so of any two one has it:
# a node takes over only if it is at least as far along as one other.
#
# Each promotion writes its BERTH_EPOCH to the table berth_epoch. That orders histories, as a term
# does in Raft: a former primary may have more WAL than its successor.
set -euo pipefail

for directory in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do PATH=$directory:$PATH; done
export PGUSER=postgres PGDATABASE=postgres PGCONNECT_TIMEOUT=2
cd "$BERTH_VOLUME_PG"

# ask HOST LINE...
ask() {
    local host=$1
    shift
    printf '%s\n' "$@" | psql --host "$host" --no-psqlrc -Atq --set ON_ERROR_STOP=1
}
here() { ask 127.0.0.1 "$@"; }
primary_epoch() {
    ask "$ADDRESS" 'select epoch from berth_epoch where not pg_is_in_recovery()' 2>/dev/null | grep .
}

# True of a replica that has replayed all the WAL that it has.
replayed="exists (select from pg_stat_activity where backend_type = 'startup'
    and wait_event in ('RecoveryWalStream', 'RecoveryRetrieveRetryInterval'))"

# Once, on one node.
found() {
    [[ -d data ]] && return
    rm -rf draft
    initdb --pgdata draft --auth scram-sha-256 --encoding UTF8 --pwfile <(echo "$PGPASSWORD")
    echo 'create table berth_epoch as select 0::bigint as epoch' | postgres --single -D draft
    printf 'host %s all samenet scram-sha-256\n' all replication >>draft/pg_hba.conf
    cat >>draft/postgresql.conf <<'END'
listen_addresses = '*'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
wal_keep_size = 1GB
wal_receiver_timeout = 3s
wal_retrieve_retry_interval = 200ms
synchronous_standby_names = 'nobody'
default_transaction_read_only = on
include_if_exists = '../replica.conf'
include_if_exists = '../primary.conf'
END
    touch founder
    mv draft data
}

identity_of() { LC_ALL=C pg_controldata "$1" | grep 'system identifier'; }

# The old data stays until the new is whole, and for good if the primary is another database.
clone() {
    rm -rf draft old
    pg_basebackup --host "$ADDRESS" --pgdata draft --checkpoint fast || return 0
    if [[ -d data && ! -e founder && $(identity_of data) != "$(identity_of draft)" ]]; then
        echo 'the primary is not of this database: keeping the data here' >&2
        rm -rf draft diverged
        return
    fi
    [[ ! -d data ]] || mv data old
    mv draft data
    rm -rf old diverged founder
}

follow_as() { echo "primary_conninfo = 'host=$ADDRESS application_name=$1'" >replica.conf; }

# A primary counts only the replicas that are named for its epoch. One that has left its history
# would otherwise acknowledge commits with WAL of its own.
watch_epoch() {
    local epoch named=''
    while read -r epoch; do
        [[ -z $epoch || $epoch == "$named" ]] && continue
        follow_as "epoch$epoch"
        kill -HUP $$
        named=$epoch
    done < <(
        until here 'select epoch from berth_epoch \watch 0.1' 2>/dev/null; do sleep 0.1; done
    )
}

# A replica that cannot follow the primary is restarted, to be cloned.
watch_stream() {
    local stuck=0 epoch streams="exists (select from pg_stat_wal_receiver where status = 'streaming')"
    while ((stuck < 3)); do
        sleep 2
        if epoch=$(primary_epoch) &&
            [[ $(here "select $replayed and not (epoch = $epoch and $streams) from berth_epoch") == t ]]
        then ((stuck += 1)); else stuck=0; fi
    done 2>/dev/null
    touch diverged
    kill -INT $$
}

run() {
    touch waiting
    while [[ ! -d data ]] || { [[ -e diverged ]] && primary_epoch; }; do
        if primary_epoch; then clone; else sleep 0.2; fi
    done >/dev/null
    follow_as newcomer
    touch data/standby.signal
    # The pid is of an earlier PID namespace, which Berth has seen end.
    rm -f data/postmaster.pid primary.conf diverged waiting
    (watch_epoch & watch_stream &)
    exec postgres -D data -c "cluster_name=$BERTH_NODE"
}

# A server that is still recovering answers with 1, and may take as long as it needs.
check() {
    [[ -e waiting ]] || pg_isready --host 127.0.0.1 --quiet || (($? == 1))
}

# position_of HOST [CONDITION]
position_of() {
    local query="select epoch, pg_last_wal_replay_lsn() - '0/0' from berth_epoch where $replayed"
    until ask "$1" "$query and ${2:-true}" 2>/dev/null | grep .; do sleep 0.05; done
}

eligible() {
    [[ -e waiting && ! -e founder ]] && echo 'this node has no usable copy yet' >&2 && exit 1
    # The old primary may still be writing during the early vetting, and is gone by the final one.
    [[ $BERTH_VETTING == early || -e founder ]] && return
    local epoch lsn peer_epoch peer_lsn
    IFS='|' read -r peer_epoch peer_lsn < <(
        for peer in ${PEERS//,/ }; do
            position_of "$peer" "current_setting('cluster_name') <> '$BERTH_NODE'" &
        done
        wait
    )
    IFS='|' read -r epoch lsn < <(position_of 127.0.0.1)
    echo "this node is at $epoch:$lsn, and another at $peer_epoch:$peer_lsn"
    ((epoch > peer_epoch || (epoch == peer_epoch && lsn >= peer_lsn)))
}

# Clients may write only once a replica has the new epoch.
promote() {
    local update="begin read write; update berth_epoch set epoch = $BERTH_EPOCH; commit;"
    until here select &>/dev/null; do sleep 0.05; done
    rm -f founder
    sync .
    echo "synchronous_standby_names = 'ANY 1 (epoch$BERTH_EPOCH)'" >primary.conf
    here 'select pg_reload_conf(), pg_promote();' \
        'set synchronous_commit = local;' "$update" 'set synchronous_commit = on;' "$update"
    echo 'default_transaction_read_only = off' >>primary.conf
    here 'select pg_reload_conf()'
} >/dev/null

case $1 in
found) found ;;
run) run ;;
check) check ;;
eligible) eligible ;;
promote) promote ;;
esac
