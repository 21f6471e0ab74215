-- Figures for a vconf command probe; needs PostgreSQL 14 or later, and no privilege.
-- Connect to another database than the one measured, or these queries count as its requests:
--   psql -XAtw -h db -U vconf -d postgres -v db=shop -f example-postgresql.sql
select json_build_object('requests', xact_commit, 'failed', xact_rollback, 'total_ms', active_time)
from pg_stat_database
where datname = :'db';
