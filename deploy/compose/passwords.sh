# Makes each password that is missing, in the folder given.
set -eu
cd "$1"
for name in postgres redis cde_redis link sandbox collections_key console books_reader books_console \
    control control_owner shard shard_owner vault vault_owner books books_owner collections collections_owner; do
    [ -s "$name" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$name"
done
