# On an empty disk this makes a primary or, if COPY_FROM names the other site, a standby of its namesake there.
set -eu
if [ ! -d "$PGDATA" ]; then
    draft=$PGDATA.new # so that an interruption leaves no half of one
    rm -rf "$draft"
    if [ -n "$COPY_FROM" ]; then
        primary="host=${HOSTNAME%-0}.$COPY_FROM sslmode=verify-full sslrootcert=/secrets/ca.crt"
        PGPASSWORD=$(cat /secrets/replicator) pg_basebackup --pgdata "$draft" --checkpoint fast --write-recovery-conf \
            --dbname "$primary user=replicator application_name=standby"
    else
        initdb --pgdata "$draft" --username postgres --pwfile /secrets/postgres --auth scram-sha-256 --locale C.UTF-8
        echo "CREATE ROLE replicator LOGIN REPLICATION PASSWORD '$(cat /secrets/replicator)'" |
            postgres --single -D "$draft" -c exit_on_error=on postgres
    fi
    mv "$draft" "$PGDATA"
fi
chmod 700 "$PGDATA"
exec postgres --config_file=/etc/postgresql/postgresql.conf
