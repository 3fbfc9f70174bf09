pragma user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE activations (activity text, place text, attempt integer, reporter integer, started real, seconds real,
                          status text, error text, folder text);
INSERT INTO "activations" VALUES('square','0',1,175693723729958,1.79870778171853494644e+09,9.11000006453832611442e-06,'done',NULL,NULL);
INSERT INTO "activations" VALUES('square','1',1,175693723729958,1.79870778171858453751e+09,3.31000046571716666222e-06,'done',NULL,NULL);
CREATE TABLE activities (name text primary key, operator text, program text, inputs text, fragment text);
INSERT INTO "activities" VALUES('square','Map','square (squares.py:4)','["numbers"]','square');
CREATE TABLE decisions (time real, activity text, place text, decision text, detail text);
CREATE TABLE files (path text, sha256 text, bytes integer, role text, owner text, place text);
INSERT INTO "files" VALUES('/job/squares.py','87ba0d456beb4b0c6abdaddd5283124ea98ffb3dada5fc24ef209d314fd0c20a',191,'workflow',NULL,NULL);
INSERT INTO "files" VALUES('/job/squares.py','87ba0d456beb4b0c6abdaddd5283124ea98ffb3dada5fc24ef209d314fd0c20a',191,'program','square',NULL);
INSERT INTO "files" VALUES('/job/squares.csv','1fbbc8c7ea54ad252330e86dacdcf8af00795f32119d2f5c14a48107fe3f761f',11,'output','square',NULL);
CREATE TABLE more_parents (relation text, place text, parent_relation text, parent_place text);
CREATE TABLE relations (name text primary key, source text, fragment text);
INSERT INTO "relations" VALUES('numbers','a sweep: 2 of n',NULL);
INSERT INTO "relations" VALUES('square',NULL,'square');
CREATE TABLE reporters (id integer primary key, host text, rank integer, reports integer);
INSERT INTO "reporters" VALUES(56960642710590,'node',0,1);
INSERT INTO "reporters" VALUES(175693723729958,'node',0,1);
CREATE TABLE run (name text, file text, source text, status text, started real, ended real, ranks integer,
                  params text, plan text, environment text);
INSERT INTO "run" VALUES('squares','/job/squares.py','from hws.workflow import Workflow


def square(row):
    return {"square": row["n"] ** 2}


workflow = Workflow("squares")
workflow.sweep("numbers", n=[2, 3]).map(square).save("squares.csv")
','done',1.79870778171724247932e+09,1.7987077817204015255e+09,1,'{}','{"activities": [{"name": "square", "operator": "Map", "program": "square (squares.py:4)", "inputs": ["numbers"], "fragment": 0}], "relations": [{"name": "numbers", "source": "a sweep: 2 of n"}], "fragments": [{"name": "square", "activities": ["square"], "strategy": "first-tuple-first", "dispatch": "static", "stored": "memory", "reasons": ["ends at square, which is saved", "static, as there is one rank"]}], "reasons": ["no costs are known"]}','{"python": "3.11.6", "executable": "/usr/bin/python3", "system": "Linux", "directory": "/job", "arguments": ["squares.py", "--run-dir", "run", "--quiet"], "slurm_job": null, "packages": {"hws": "0.1.0", "tomli": "2.5.0"}}');
CREATE TABLE tuples (relation text, place text, value text, parent_relation text, parent_place text);
INSERT INTO "tuples" VALUES('numbers','0','{"n": 2}',NULL,NULL);
INSERT INTO "tuples" VALUES('numbers','1','{"n": 3}',NULL,NULL);
INSERT INTO "tuples" VALUES('square','0','{"square": 4}','numbers','0');
INSERT INTO "tuples" VALUES('square','1','{"square": 9}','numbers','1');
CREATE VIEW lineage as
    select relation, place, parent_relation, parent_place from tuples where parent_relation is not null
    union all select * from more_parents;
COMMIT;
