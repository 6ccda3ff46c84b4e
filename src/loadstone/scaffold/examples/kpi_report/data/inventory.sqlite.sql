create table inventory (product text primary key, on_hand integer not null);
insert into inventory values ('umbrella', 9), ('raincoat', 40), ('boots', 25), ('sun hat', 60);
