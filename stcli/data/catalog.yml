# What `stcli download` can fetch. A file's URL is the entry's base_url and the file's name.
# `dataset` and `city` are UCTB's names; of several releases only the finest carries them.
# The first file is the data, and `reader_keys` names the others. `extends` prepends the files of an earlier entry.

metro_shanghai:
  dataset: Metro
  city: Shanghai
  base_url: https://raw.githubusercontent.com/Liyue-Chen/STCFPContext/1ea11becccea0a89b8d92bdbd15e4ba085e76315/datasets/Crowd
  files:
    Metro_Shanghai.zip: sha256:87632c7e03ffae13aac0e997220a88c3a5e4fb089f5079245cf2b3c785fc635e

chargestation_beijing:
  dataset: ChargeStation
  city: Beijing
  base_url: https://raw.githubusercontent.com/Liyue-Chen/STCFPContext/1ea11becccea0a89b8d92bdbd15e4ba085e76315/datasets/Crowd
  files:
    ChargeStation_Beijing.zip: sha256:997af2d1f365818c743149a9ef78e49a41a112d09720153e29d90c02c95e7648

pedestrian_melbourne:
  dataset: Pedestrian
  city: Melbourne
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Pedestrian/60_minutes
  files:
    Pedestrian_Melbourne.zip: sha256:d8c94234dd64ead84813e0cb6a5a99a785f898b0dacee8bbca77119ff757e32e

bike_nyc:
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/60_minutes
  files:
    Bike_NYC.zip: git-blob:d7b833c20bb3e56d0d5c480fec498fa095261d45

bike_chicago:
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/60_minutes
  files:
    Bike_Chicago.zip: git-blob:5eb71e72579d25063d5bd963e0e4f8c035dd288d

bike_dc:
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/60_minutes
  files:
    Bike_DC.zip: git-blob:0b430ba8d24bababf9d4881a55c1487c449a4620

bike_nyc_5min:
  dataset: Bike
  city: NYC
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/5_minutes
  files:
    Bike_NYC.zip: git-blob:a233659d4ac2afcb449cf442d7ab3bf22766c52e

bike_chicago_5min:
  dataset: Bike
  city: Chicago
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/5_minutes
  files:
    Bike_Chicago.zip: git-blob:3d5a4983eacad021ec188326d3477fcce0835920

bike_dc_5min:
  dataset: Bike
  city: DC
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bike/5_minutes
  files:
    Bike_DC.zip: git-blob:7da714bcbcbf6b2e89f0cb26b12382633d935c78

metr_la:
  dataset: METR
  city: LA
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Speed/5_minutes
  files:
    METR_LA.zip: git-blob:26343f4881b629fbed08c16b3c27b49a8b7f8f07

pems_bay:
  dataset: PEMS
  city: BAY
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Speed/5_minutes
  files:
    PEMS_BAY.zip: git-blob:81cd05a31868fa8778bfa65568f67c0c7611aad5

metro_nyc:
  dataset: Metro
  city: NYC
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Metro/60_minutes
  files:
    Metro_NYC.zip: git-blob:7f59921cf5746bfbb6bed1cca2b9a93437391091

bus_nyc:
  dataset: Bus
  city: NYC
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Bus/60_minutes
  files:
    Bus_NYC.zip: git-blob:43ee2b4e1e3e350348f5c710aea376d22bf80352

taxi_chicago:
  dataset: Taxi
  city: Chicago
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Taxi/15_minutes
  files:
    Taxi_Chicago.zip: git-blob:a9c9b7e416050dd0949624e6a2c867d1aa137df3

flow_hamburg:
  dataset: Flow
  city: Hamburg
  base_url: https://raw.githubusercontent.com/uctb/Urban-Dataset/87e33c91439dbd1543e143413baad030b558cde7/Public_Datasets/Flow/3_minutes
  files:
    Flow_Hamburg.zip: git-blob:4d5cab523577e8d17a070febf683289d4a7ff328

los_loop:
  base_url: https://raw.githubusercontent.com/lehaifeng/T-GCN/219a2346f5bf68d54d91a948e7a41a08f9edc46b/data
  files:
    los_speed.csv: sha256:7b732d86ae32b2930595becba28aff39dacbfb2197e250fc0332e1744ce2cbf4
    los_adj.csv: sha256:7a6eb41e10677992b5af50f5ab187c6c05c5c3a92cb973950cfddbf857361e76
  reader_keys: {graph_file: los_adj.csv}

urban_ev:
  base_url: https://raw.githubusercontent.com/IntelligentSystemsLab/UrbanEV/44f2aa0c8d89f192bce00bafb0def74a21b39c68/data
  files:
    occupancy.csv: sha256:1b9099b8c6c33510a2c48a79c4b524b01f6a2f5df45b9d604361b22ad4bc5211
    e_price.csv: sha256:0076d03b8e400c3e911789e2c7ffb7dd0d44a4414247ead676b508def95bcef4
    weather_central.csv: sha256:da8c16dcc6a25eadc97ca062998b5dbb01efbb4569efdd693ac98fb5bbc6d065
    adj.csv: sha256:93100d3b042086159387ec069efbaf411b90298cdf8a7ada64de214c6bdb5c00
  reader_keys: {future_covariates_file: e_price.csv, covariates_file: weather_central.csv, graph_file: adj.csv}

metr_la_12:
  extends: metr_la
  base_url: https://raw.githubusercontent.com/XDZhelheim/Torch-MTS/2db4de371584067160f9a37f1ae59495699b4a0a/data/METRLA
  files:
    adj_mx.pkl: sha256:a35687c6e15aa228dc45027b0ed2a0ea0f4ec78f573deb992c595092d12f61b3
  reader_keys: {graph_file: adj_mx.pkl}

pems_bay_12:
  base_url: https://raw.githubusercontent.com/XDZhelheim/Torch-MTS/2db4de371584067160f9a37f1ae59495699b4a0a/data/PEMSBAY
  files:
    PEMSBAY.zip: sha256:3016867e793e8cd0839f8f4cd502258cd33dd2275e781ffbab3e514158291230
    adj_mx_bay.pkl: sha256:116275f5704d0d492018e14c047f7ae5004385b450aa907f88424055a4a97370
    graph_sensor_locations_bay.csv: sha256:0d40434999974fa0def1f5d850ff1399596f5d866f57122ff5be0f76bd2336f7
  reader_keys: {graph_file: adj_mx_bay.pkl, nodes_file: graph_sensor_locations_bay.csv}

pems03_12:
  base_url: https://raw.githubusercontent.com/guoshnBJTU/ASTGNN/9c2e19b98c4cedf1f35214d8789685b6381b3aad/data/PEMS03
  files:
    PEMS03.npz: git-blob:b4487154fc9611a3bf9856b0aad34efa610ea8ae
    PEMS03.csv: sha256:b978bc1fee8172ac0bb02e6478f0376b68d172ee88c0c3121c60241e42c89fc6
    PEMS03.txt: sha256:553bd79618c1e7eb195b467b5a3114d44c5adb43f7ab8b19789fd9dfaa43c439
  reader_keys: {graph_file: PEMS03.csv, graph_ids_file: PEMS03.txt}

pems04_12:
  base_url: https://raw.githubusercontent.com/guoshnBJTU/ASTGNN/9c2e19b98c4cedf1f35214d8789685b6381b3aad/data/PEMS04
  files:
    PEMS04.npz: git-blob:a1a39eac4b86963b1ac22874fd1cc693eb642cd2
    PEMS04.csv: git-blob:2569623e29fa9685ae230246a20f31741ee6cf01
  reader_keys: {graph_file: PEMS04.csv}

pems07_12:
  base_url: https://raw.githubusercontent.com/guoshnBJTU/ASTGNN/9c2e19b98c4cedf1f35214d8789685b6381b3aad/data/PEMS07
  files:
    PEMS07.npz: git-blob:28c547f80eb8804d3e378168c80f77f82db2680a
    PEMS07.csv: git-blob:0a5a3bb0b5a1510fbe424fe7887f31ea2e178fbc
  reader_keys: {graph_file: PEMS07.csv}

pems08_12:
  base_url: https://raw.githubusercontent.com/guoshnBJTU/ASTGNN/9c2e19b98c4cedf1f35214d8789685b6381b3aad/data/PEMS08
  files:
    PEMS08.npz: sha256:e1d03ce74e9fb79149e6e7c37c680214822c4a285baa2f42278cacabcd25c075
    PEMS08.csv: sha256:859d68e7583ed4e6016588eaaca494d3ece286dae361614c5c1833017f87eaa7
  reader_keys: {graph_file: PEMS08.csv}

pemsd7m_12:
  base_url: https://raw.githubusercontent.com/XDZhelheim/Torch-MTS/2db4de371584067160f9a37f1ae59495699b4a0a/data/PEMSD7M
  files:
    data.npz: git-blob:5760197a0d673ed7085b9c477fd2a141664ab9af
    PeMSD7_W_228.csv: git-blob:319f1ad20592bb619021148545520decbd1303b0
  reader_keys: {graph_file: PeMSD7_W_228.csv}

taxi_nyc_grid:
  base_url: https://raw.githubusercontent.com/UNIMIBInside/Smart-Mobility-Prediction/9c40c178ecbb7718d66eed35752ffc2d6bab6f48/data/TaxiNYC
  files:
    NYC12_Taxi_M16x8_T60_InOut.h5: sha256:5b95d03f44bd07b9102431e74ee293db78048886a2d773e6c3d3b99c7c275fe9

quakes_japan:
  kind: events
  base_url: https://raw.githubusercontent.com/ss15859/EarthquakeNPP/8d70bcb11cb096e5e5f1cd02ae4d9593842a4cc5/Datasets/Japan_Deprecated
  files:
    Japan_catalog.csv: sha256:7845bbe2d4de930bc80e2f1d6a9797d4f4a63abdcc0e630246654774c22c71c9

quakes_comcat:
  kind: events
  base_url: https://raw.githubusercontent.com/ss15859/EarthquakeNPP/26d18048e1ca8ff2b02c7016b993de48ed0760f5/Datasets/ComCat
  files:
    ComCat_catalog.csv: sha256:5380f71c826e0026634f4e044e18fcbc3e755dd041a031fbc72853e29a748c98

# One archive holds copies of EasyTPP's three sets.
taxi_events:
  kind: events
  base_url: https://raw.githubusercontent.com/Zh-Shuai/NJDTPP/6f56d811e19e742bef119e2e5d645ce5c418c1cc
  files:
    data.zip: sha256:89b2b772fdfa1f7b60688f941f54b6e10df1ccb6be82bb6c271719daba02f054

taobao:
  kind: events
  extends: taxi_events

stackoverflow:
  kind: events
  extends: taxi_events

yelp_toronto:
  kind: events
  base_url: https://raw.githubusercontent.com/shchur/ifl-tpp/6bcdb0410a4b072b6766e0ded96a88fe3d43e2bd/data
  files:
    yelp_toronto.npz: sha256:7bb98151a2b91fe2f5ae20ad04ec504579746474c53aa01be43874b19c23908b
