-- Inserting, indexing, a correlated subquery and grouping, over @rounds times 25,000 rows.
create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < @rounds * 25000)
insert into t select i, printf('%x', i * 2654435761 % 1000003), i % 977 from n;
create index tb on t(b);
select count(*), sum(c) from t x where exists(select 1 from t y where y.b = x.b and y.a >= x.a);
select c, count(*), max(b) from t group by c order by 2 desc, 1 limit 3;
